#pragma once

// The built-in testcases, under nvloom's and nvbandwidth's names.

#include <map>

#include "heddle/fabric/fabric.h"

namespace heddle::fabric {

enum class Pattern : uint8_t {
  kPairwise,
  kLatency,
  kBisect,
  kRandomBisect,
  kRandomRing,
  kFullyRandom,
  kGpuToRack,
  kRackToRack,
  kAllToOne,
  kAllFromOne,
  kEachAlone,   // Each rank copies between two memories of its own, in turn.
  kEachAtOnce,  // The same, all together.
  kWithinNodes,
  kNodePairs,
  kCsv,
  kCustom,
};

struct Entry {
  std::string suite;
  Pattern pattern = Pattern::kPairwise;
  Copy model;  // All but the ranks.
  Link link = Link::kFabric;
  bool both_ways = false;
  bool rack_aware = false;
  std::string waiver;  // Of a name that heddle only recognises.
  const Testcase* custom = nullptr;
};

using Entries = std::map<std::string, Entry>;

const Entries& Catalogue();

// Those that the options ask for. Throws UsageError for an unknown name.
Entries Select(const Options& options);

}  // namespace heddle::fabric
