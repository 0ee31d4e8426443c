#pragma once

// How long a collective takes.

#include <string>
#include <vector>

#include "heddle/fabric/report.h"
#include "heddle/forecast/gpus.h"
#include "heddle/forecast/trace.h"

namespace heddle::forecast {

// Rates are GB/s.
struct Links {
  double ring_rate = 0;  // Bus bandwidth within a node.
  double all_reduce_rate = 0;
  double network_rate = 0;  // What one GPU can send to other nodes.
  double hop_seconds = 0;   // From one GPU to the next, within a node.
  double network_hop_seconds = 0;
};

// A cluster on a good day, and on a bad one.
struct LinkRange {
  Links fast;
  Links slow;
  bool has_measured_node = false;
  bool has_measured_network = false;
};

// Those of NVIDIA's reference design, with a network card for each GPU.
LinkRange UsualLinks(const Gpu& gpu);

// Replaces the rates that the report has measured. Throws UsageError if it has none.
void TakeRatesFrom(const fabric::Report& report, LinkRange& links);

// `ranks` are those of the call's group, or the two ends of a message.
double CallSeconds(const Call& call, const std::vector<int>& ranks, int ranks_per_node,
                   const Links& links);

}  // namespace heddle::forecast
