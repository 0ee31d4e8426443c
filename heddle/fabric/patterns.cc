#include "heddle/fabric/patterns.h"

#include <algorithm>
#include <numeric>

#include "heddle/core/random.h"

namespace heddle::fabric {
namespace {

class Planner {
 public:
  Planner(const Entry& entry, const Topology& topology, uint64_t seed)
      : entry_(entry), topology_(topology), n_(topology.size()), random_(seed) {}

  Plan Take() { return std::move(plan_); }

  void EveryPairAlone() {
    for (int from = 0; from < n_; ++from) {
      for (int to = entry_.both_ways ? from + 1 : 0; to < n_; ++to) {
        if (from != to) AddCopy(entry_, from, to, plan_.emplace_back());
      }
    }
  }

  // A round-robin tournament. Positions are shuffled, so that a round spreads over all the trunks.
  void EveryPairInRounds() {
    const std::vector<int> ranks = Order(/*shuffled=*/true);
    const int circle = n_ % 2 == 0 ? n_ - 1 : n_;
    for (int round = 0; round < circle * (entry_.both_ways ? 1 : 2); ++round) {
      Measurement& measurement = plan_.emplace_back();
      for (int position = 0; position < circle; ++position) {
        const int opposite = (round % circle + circle - position) % circle;
        const int partner = opposite == position ? circle : opposite;
        if (partner < position || partner == n_) continue;
        AddCopy(entry_, ranks[round < circle ? position : partner],
                ranks[round < circle ? partner : position], measurement);
      }
    }
  }

  void Latency() {
    for (int step = n_ == 1 ? 0 : 1; step < n_; ++step) {
      Measurement& measurement = plan_.emplace_back();
      for (int walker = 0; walker < n_; ++walker)
        AddCopy(entry_, (walker + step) % n_, walker, measurement);
    }
  }

  void Shift(int distance, bool shuffled) {
    const std::vector<int> ranks = Order(shuffled);
    Measurement& measurement = plan_.emplace_back();
    for (int i = 0; i < n_; ++i) AddCopy(entry_, ranks[i], ranks[(i + distance) % n_], measurement);
    std::sort(measurement.begin(), measurement.end(),
              [](const Copy& a, const Copy& b) { return a.from.rank < b.from.rank; });
  }

  void FullyRandom() {
    Measurement& measurement = plan_.emplace_back();
    for (int rank = 0; rank < n_; ++rank) {
      const auto peer = static_cast<int>((rank + random_.Between(1, n_ - 1)) % n_);
      AddCopy(entry_, entry_.model.read ? peer : rank, entry_.model.read ? rank : peer,
              measurement);
    }
  }

  void GpuToRack(size_t samples) {
    for (int rank = 0; rank < n_; ++rank) {
      for (std::vector<int> peers : topology_.racks) {
        std::erase(peers, rank);
        random_.Shuffle(peers);
        for (size_t i = 0; i < std::min(samples, peers.size()); ++i)
          AddCopy(entry_, rank, peers[i], plan_.emplace_back());
      }
    }
  }

  void RackToRack() {
    const auto& racks = topology_.racks;
    for (size_t from = 0; from < racks.size(); ++from) {
      for (size_t to = entry_.both_ways ? from + 1 : 0; to < racks.size(); ++to) {
        if (from == to) continue;
        Measurement& measurement = plan_.emplace_back();
        for (size_t i = 0; i < std::min(racks[from].size(), racks[to].size()); ++i)
          AddCopy(entry_, racks[from][i], racks[to][i], measurement);
      }
    }
  }

  void AroundOne(bool inward) {
    std::vector<int> targets = Order(/*shuffled=*/false);
    if (entry_.rack_aware) {
      targets.clear();
      for (const std::vector<int>& rack : topology_.racks) targets.push_back(rack[0]);
    }
    for (const int target : targets) {
      Measurement& measurement = plan_.emplace_back();
      for (int rank = 0; rank < n_; ++rank) {
        if (rank != target)
          AddCopy(entry_, inward ? rank : target, inward ? target : rank, measurement);
      }
    }
  }

  void Each(bool at_once) {
    for (int rank = 0; rank < n_; ++rank)
      AddCopy(entry_, rank, rank, at_once && rank > 0 ? plan_.back() : plan_.emplace_back());
  }

  void WithinNodes() {
    Measurement& measurement = plan_.emplace_back();
    for (const std::vector<int>& node : topology_.nodes) {
      if (node.size() > 1) measurement.push_back({{node[0]}, {node[0]}, Engine::kAllReduce});
    }
  }

  // Each node meets both its neighbours on a ring, so that a slow one is in two slow pairs.
  void NodePairs() {
    const auto& nodes = topology_.nodes;
    plan_.resize(3);
    for (size_t node = 0; node < (nodes.size() > 2 ? nodes.size() : nodes.size() - 1); ++node) {
      const size_t next = (node + 1) % nodes.size();
      plan_[next == 0 && node % 2 == 0 ? 2 : node % 2].push_back(
          {{nodes[node][0]}, {nodes[next][0]}, Engine::kAllReduce});
    }
  }

 private:
  std::vector<int> Order(bool shuffled) {
    std::vector<int> ranks(n_);
    std::iota(ranks.begin(), ranks.end(), 0);
    if (shuffled) random_.Shuffle(ranks);
    return ranks;
  }

  const Entry& entry_;
  const Topology& topology_;
  int n_;
  Random random_;
  Plan plan_;
};

}  // namespace

void AddCopy(const Entry& entry, int from, int to, Measurement& measurement) {
  Copy copy = entry.model;
  copy.from.rank = from;
  copy.to.rank = to;
  measurement.push_back(copy);
  if (!entry.both_ways) return;
  std::swap(copy.from, copy.to);
  measurement.push_back(copy);
}

Plan MakePlan(const Entry& entry, const Topology& topology, const Options& options, uint64_t seed) {
  if (entry.custom) return entry.custom->pattern(topology.gpus, seed);
  Planner planner(entry, topology, seed);
  const int half = topology.size() / 2;
  // clang-format off
  switch (entry.pattern) {
    case Pattern::kPairwise: options.rounds ? planner.EveryPairInRounds() : planner.EveryPairAlone(); break;
    case Pattern::kLatency: planner.Latency(); break;
    case Pattern::kBisect: planner.Shift(half, /*shuffled=*/false); break;
    case Pattern::kRandomBisect: planner.Shift(half, /*shuffled=*/true); break;
    case Pattern::kRandomRing: planner.Shift(1, /*shuffled=*/true); break;
    case Pattern::kFullyRandom: planner.FullyRandom(); break;
    case Pattern::kGpuToRack: planner.GpuToRack(options.gpu_to_rack_samples); break;
    case Pattern::kRackToRack: planner.RackToRack(); break;
    case Pattern::kAllToOne: planner.AroundOne(/*inward=*/true); break;
    case Pattern::kAllFromOne: planner.AroundOne(/*inward=*/false); break;
    case Pattern::kEachAlone: planner.Each(/*at_once=*/false); break;
    case Pattern::kEachAtOnce: planner.Each(/*at_once=*/true); break;
    case Pattern::kWithinNodes: planner.WithinNodes(); break;
    case Pattern::kNodePairs: planner.NodePairs(); break;
    default: break;
  }
  // clang-format on
  return planner.Take();
}

}  // namespace heddle::fabric
