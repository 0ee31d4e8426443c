#include "heddle/fabric/diagnosis/readings.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "heddle/core/statistics.h"

namespace heddle::fabric {
namespace {

using Kind = Place::Kind;

enum FixedTier : uint8_t { kWithinNode, kWithinRack, kBetweenRacks, kFixedTiers };

// Neighbouring figures that differ by this factor may belong to different tiers.
constexpr double kTierGap = 1.08;

std::vector<Sample> SamplesOf(const Result& result) {
  if (!result.is_pairs) return result.samples;
  std::vector<Sample> samples;
  const auto size = static_cast<int>(result.columns.size());
  for (int to = 0; to < std::ssize(result.rows); ++to) {
    for (int from = 0; from < size; ++from) {
      const bool mirrored = result.both_ways && from > to && from < std::ssize(result.rows) &&
                            result.cell(from, to) == result.cell(to, from);
      if (from != to && !mirrored && result.cell(to, from) > 0)
        samples.push_back({GpuAt(from), GpuAt(to), result.cell(to, from)});
    }
  }
  return samples;
}

// Names each GPU's group by one member, if the paths of `tier` over `floor` join the GPUs into
// groups that are fast throughout. A GPU that is left alone is slow, and no group.
std::optional<std::vector<int>> GroupsOver(double floor, int tier, const Readings& readings,
                                           const Topology& topology, std::vector<int> group_of) {
  const auto root = [&](int rank) {
    while (group_of[rank] != rank) {
      group_of[rank] = group_of[group_of[rank]];
      rank = group_of[rank];
    }
    return rank;
  };
  for (const Reading& r : readings.all) {
    if (r.tier == tier && r.value > floor) group_of[root(r.from.rank)] = root(r.to.rank);
  }
  std::vector<int> sizes(group_of.size());
  for (int rank = 0; rank < topology.size(); ++rank) {
    group_of[rank] = root(rank);
    ++sizes[group_of[rank]];
  }
  int64_t inside = 0;
  int64_t slow_inside = 0;
  bool separates_groups = false;
  for (const Reading& r : readings.all) {
    if (r.tier != tier) continue;
    const int a = group_of[r.from.rank];
    const int b = group_of[r.to.rank];
    if (a == b) {
      ++inside;
      if (r.value <= floor) ++slow_inside;
    } else if (sizes[a] > 1 && sizes[b] > 1) {
      separates_groups = true;
    }
  }
  return separates_groups && slow_inside * 10 <= inside ? std::optional(group_of) : std::nullopt;
}

// Bridges, PCIe switches and sockets make tiers within a node, from the fastest down.
void InferTiers(Readings& readings, const Topology& topology) {
  std::vector<double> values;
  for (const Reading& r : readings.all) {
    if (r.tier == kWithinNode) values.push_back(r.value);
  }
  std::sort(values.rbegin(), values.rend());
  std::vector<int> group_of(topology.size());
  std::iota(group_of.begin(), group_of.end(), 0);
  int tier = kWithinNode;
  for (size_t i = 1, tries = 0; i < values.size() && tries < 8; ++i) {
    if (values[i - 1] < kTierGap * values[i]) continue;
    ++tries;
    const auto joined = GroupsOver(values[i], tier, readings, topology, group_of);
    if (!joined) continue;
    group_of = *joined;
    std::map<int, std::vector<int>> members;
    for (int rank = 0; rank < topology.size(); ++rank) members[group_of[rank]].push_back(rank);
    if (tier == kWithinNode) {
      for (auto& [root, ranks] : members) {
        if (ranks.size() > 1) readings.groups.push_back(std::move(ranks));
      }
      std::sort(readings.groups.begin(), readings.groups.end());
    }
    readings.tiers[tier].kind =
        tier == kWithinNode ? Tier::Kind::kWithinGroup : Tier::Kind::kBetweenNearGroups;
    const int slower = static_cast<int>(readings.tiers.size());
    readings.tiers.push_back({Tier::Kind::kBetweenGroups});
    for (Reading& r : readings.all) {
      if (r.tier == tier && group_of[r.from.rank] != group_of[r.to.rank]) r.tier = slower;
    }
    tier = slower;
  }
}

}  // namespace

std::string Tier::name() const {
  constexpr const char* kNames[] = {"within a node",  "between nodes",       "between racks",
                                    "within a group", "between near groups", "between groups"};
  return kNames[static_cast<int>(kind)];
}

Readings::Readings(const Result& result, const Topology& topology)
    : tiers{{Tier::Kind::kWithinNode}, {Tier::Kind::kBetweenNodes}, {Tier::Kind::kBetweenRacks}} {
  std::map<std::pair<int, int>, int> trunk_tiers;
  for (const auto& [from, to, value] : SamplesOf(result)) {
    const std::pair racks{topology.rack_of[from.rank], topology.rack_of[to.rank]};
    int tier = kBetweenRacks;
    if (from.kind >= Kind::kAll || to.kind >= Kind::kAll) {
      tier = kWithinNode;
    } else if (racks.first == racks.second) {
      tier = to.kind != Kind::kRack && topology.node_of[from.rank] == topology.node_of[to.rank]
                 ? kWithinNode
                 : kWithinRack;
    } else if (result.is_crowded) {
      // Each trunk has a load of its own.
      tier = trunk_tiers.try_emplace(racks, kFixedTiers + trunk_tiers.size()).first->second;
    }
    all.push_back(
        {from, to, result.is_latency ? 1 / value : value, tier, tier >= kBetweenRacks, &result});
  }
  tiers.resize(kFixedTiers + trunk_tiers.size(), tiers.back());
  if (result.is_pairs) InferTiers(*this, topology);
  Level(kHealthyQuantile, [](const Reading&) { return true; });
}

void Readings::Append(const Readings& other) {
  for (Reading reading : other.all) {
    reading.tier += static_cast<int>(tiers.size());
    all.push_back(reading);
  }
  tiers.insert(tiers.end(), other.tiers.begin(), other.tiers.end());
}

void Readings::Level(double quantile, const std::function<bool(const Reading&)>& usable) {
  std::vector<std::vector<double>> values(tiers.size());
  for (const Reading& reading : all) {
    if (usable(reading)) values[reading.tier].push_back(reading.value);
  }
  for (size_t tier = 0; tier < tiers.size(); ++tier) {
    if (!values[tier].empty()) tiers[tier].level = Quantile(std::move(values[tier]), quantile);
  }
}

std::vector<Sample> Suspects(const Result& result, const Topology& topology) {
  Readings readings(result, topology);
  readings.Level(0.5, [&](const Reading& r) { return readings.Share(r) > 0.95; });
  std::vector<double> gains;
  for (const Reading& r : readings.all) {
    if (readings.Share(r) >= 1) gains.push_back(readings.Share(r) - 1);
  }
  if (gains.empty()) return {};
  const double margin = std::max(0.03, 4 * kDeviationsInAMad * Median(gains));
  std::vector<Sample> suspects;
  for (const Reading& r : readings.all) {
    if (readings.Share(r) < 1 - margin) suspects.push_back({r.from, r.to, readings.Share(r)});
  }
  std::sort(suspects.begin(), suspects.end(),
            [](const Sample& a, const Sample& b) { return a.value < b.value; });
  return suspects;
}

}  // namespace heddle::fabric
