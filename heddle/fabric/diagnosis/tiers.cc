#include "heddle/fabric/diagnosis/tiers.h"

#include <algorithm>
#include <map>
#include <set>

#include "heddle/core/disjoint_sets.h"

namespace heddle::fabric {
namespace {

// Neighbouring figures that differ by this factor may belong to different tiers.
constexpr double kTierGap = 1.08;
constexpr int kMostGaps = 8;
// One host has no more.
constexpr int kMostGpus = 32;

// Two neighbouring figures of `tier`, with a gap between them.
struct Gap {
  int tier;
  double above;
  double below;
};

// `groups`, joined by the paths above the gap, if that gives groups that are fast throughout. A GPU
// that is left alone is slow, and no group.
std::optional<DisjointSets> GroupsAbove(const Gap& gap, const Readings& readings,
                                        const Topology& topology, DisjointSets groups) {
  for (const Reading& r : readings.all) {
    if (r.tier == gap.tier && r.value > gap.below) groups.Join(r.from.rank, r.to.rank);
  }
  std::vector<int> sizes(topology.size());
  for (int rank = 0; rank < topology.size(); ++rank) ++sizes[groups.Root(rank)];
  int64_t inside = 0;
  int64_t slow_inside = 0;
  bool separates_groups = false;
  for (const Reading& r : readings.all) {
    if (r.tier != gap.tier) continue;
    const int a = groups.Root(r.from.rank);
    const int b = groups.Root(r.to.rank);
    if (a == b) {
      ++inside;
      if (r.value <= gap.below) ++slow_inside;
    } else if (sizes[a] > 1 && sizes[b] > 1) {
      separates_groups = true;
    }
  }
  return separates_groups && slow_inside * 10 <= inside ? std::optional(groups) : std::nullopt;
}

// Whether only NVLink explains the gap: a bridge or a second link, which not every pair need have.
bool IsNvlinkAbove(const Gap& gap, const Result& result, const Topology& topology,
                   size_t most_fast_peers) {
  constexpr double kLeastStep = 1.6;
  constexpr double kSlowestBridge = 40;
  const System* system = topology.system;
  if (gap.above < kLeastStep * gap.below) return false;
  if (system != nullptr && system->wiring == Wiring::kCubeMesh) return true;
  const bool may_be_bridged =
      system != nullptr || (topology.gpus[0].model.empty() && most_fast_peers == 1);
  return may_be_bridged && OneWay(gap.below, result) <= kFastestPcie &&
         OneWay(gap.above, result) > std::max(kSlowestBridge, system ? system->rate / 4 : 0);
}

// Whether the gap is the machine's layout although it parts no groups. A fault sits at one GPU or
// path. A layout, such as pairs that share an uplink, gives nearly every GPU paths on both sides.
bool IsLayout(const Gap& gap, const Readings& readings, const Topology& topology) {
  if (topology.is_uniform() || topology.size() > kMostGpus) return false;
  std::map<std::pair<int, int>, std::pair<double, double>> ranges;
  for (const Reading& r : readings.all) {
    auto& [low, high] =
        ranges.try_emplace(std::minmax(r.from.rank, r.to.rank), r.value, r.value).first->second;
    low = std::min(low, r.value);
    high = std::max(high, r.value);
  }
  std::map<int, size_t> fast_peers;
  size_t most_fast_peers = 0;
  for (const auto& [ends, range] : ranges) {
    if (range.first > gap.below)
      most_fast_peers =
          std::max({most_fast_peers, ++fast_peers[ends.first], ++fast_peers[ends.second]});
  }
  if (IsNvlinkAbove(gap, readings.result(), topology, most_fast_peers)) return true;
  // A GPU with no fast path at all may be the faulty one, and has no say.
  std::set<int> on_both_sides;
  for (const auto& [ends, range] : ranges) {
    if (range.second <= gap.below && fast_peers.contains(ends.first) &&
        fast_peers.contains(ends.second))
      on_both_sides.insert({ends.first, ends.second});
  }
  return OneWay(gap.below, readings.result()) <= kFastestPcie && on_both_sides.size() >= 4 &&
         4 * on_both_sides.size() >= 3 * fast_peers.size();
}

// Paths are alike if they have the same kind of connection and the same models at their ends.
// Returns false if the report tells no two paths apart in this way.
bool SplitByKind(Readings& readings, const Topology& topology) {
  if (topology.is_uniform() || topology.size() > kMostGpus) return false;
  const auto kind_of = [&](const Reading& r) {
    const Gpu& from = topology.gpus[r.from.rank];
    const auto [a, b] = std::minmax(from.model, topology.gpus[r.to.rank].model);
    return a + "/" + b + "/" +
           (r.to.rank < std::ssize(from.connections) ? from.connections[r.to.rank] : "");
  };
  std::map<std::string, double> best;
  for (const Reading& r : readings.all) {
    if (r.tier == kWithinNode) best[kind_of(r)] = std::max(best[kind_of(r)], r.value);
  }
  if (best.size() < 2) return false;
  double top = 0;
  for (const auto& [kind, value] : best) top = std::max(top, value);
  std::map<std::string, int> tier_of;
  for (const auto& [kind, value] : best) {
    tier_of[kind] = static_cast<int>(readings.tiers.size());
    readings.tiers.push_back({value == top ? Tier::Kind::kFasterPaths : Tier::Kind::kSlowerPaths});
  }
  for (Reading& r : readings.all) {
    if (r.tier == kWithinNode) r.tier = tier_of.at(kind_of(r));
  }
  return true;
}

// Returns the new tier.
int SplitOff(const Gap& gap, Tier::Kind upper, Tier::Kind lower, Readings& readings,
             const std::function<bool(const Reading&)>& is_lower) {
  readings.tiers[gap.tier].kind = upper;
  const int slower = static_cast<int>(readings.tiers.size());
  readings.tiers.push_back({lower});
  for (Reading& r : readings.all) {
    if (r.tier == gap.tier && is_lower(r)) r.tier = slower;
  }
  return slower;
}

}  // namespace

void InferTiers(Readings& readings, const Topology& topology) {
  using Kind = Tier::Kind;
  if (SplitByKind(readings, topology)) return;
  std::vector<double> values;
  for (const Reading& r : readings.all) {
    if (r.tier == kWithinNode) values.push_back(r.value);
  }
  std::sort(values.rbegin(), values.rend());
  DisjointSets groups(topology.size());
  int tier = kWithinNode;
  for (size_t i = 1, gaps = 0; i < values.size() && gaps < kMostGaps; ++i) {
    if (values[i - 1] < kTierGap * values[i]) continue;
    ++gaps;
    const Gap gap{tier, values[i - 1], values[i]};
    const bool is_first = tier == kWithinNode;
    if (const auto joined = GroupsAbove(gap, readings, topology, groups)) {
      groups = *joined;
      if (is_first) readings.groups = groups.Sets();
      std::erase_if(readings.groups, [](const auto& group) { return group.size() < 2; });
      tier = SplitOff(gap, is_first ? Kind::kWithinGroup : Kind::kBetweenNearGroups,
                      Kind::kBetweenGroups, readings, [&](const Reading& r) {
                        return groups.Root(r.from.rank) != groups.Root(r.to.rank);
                      });
    } else if (IsLayout(gap, readings, topology)) {
      tier = SplitOff(gap, is_first ? Kind::kFasterPaths : readings.tiers[tier].kind,
                      Kind::kSlowerPaths, readings,
                      [&](const Reading& r) { return r.value <= gap.below; });
    }
  }
}

}  // namespace heddle::fabric
