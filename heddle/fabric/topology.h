#pragma once

#include "heddle/fabric/report.h"

namespace heddle::fabric {

// Which ranks share a node or a rack. Ranks whose host or rack is unknown share that one.
struct Topology {
  explicit Topology(const std::vector<Gpu>& all);

  int size() const { return static_cast<int>(gpus.size()); }
  Place Node(int rank) const { return {Place::Kind::kNode, nodes[node_of[rank]][0]}; }
  Place Rack(int rank) const { return {Place::Kind::kRack, racks[rack_of[rank]][0]}; }
  // None for kAll and kHost.
  std::vector<int> RanksOf(Place place) const;
  // One word.
  std::string RackName(int rank) const;
  // "GPU 17 (node4, device 1, 00000009:01:00, rack RA)", "node node4 (GPUs 16..19)".
  std::string Describe(Place place) const;

  const std::vector<Gpu>& gpus;
  std::vector<std::vector<int>> nodes;  // By their lowest rank.
  std::vector<std::vector<int>> racks;  // By their id.
  std::vector<int> node_of;
  std::vector<int> rack_of;
};

inline Place GpuAt(int rank) { return {Place::Kind::kGpu, rank}; }
inline constexpr Place kEveryone{Place::Kind::kAll, 0};
inline constexpr Place kHostMemory{Place::Kind::kHost, 0};

// "0", "1", ...
std::vector<std::string> Numbers(size_t count);

}  // namespace heddle::fabric
