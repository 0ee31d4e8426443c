#include "heddle/forecast/links.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "heddle/core/error.h"
#include "heddle/core/statistics.h"
#include "heddle/core/text.h"
#include "heddle/fabric/topology.h"

namespace heddle::forecast {
namespace {

constexpr double kCallSeconds = 8e-6;
// The switches reduce only for groups of more GPUs than this.
constexpr double kLargestGroupWithoutSharp = 4;
// NCCL gets this share of what a copy between two GPUs reaches.
constexpr double kShareOfCopyRate = 0.93;
// A run of nccl-tests with only smaller messages has not filled the links.
constexpr int64_t kSmallestTellingMessage = 64 << 20;
// Within a step, calls compete with kernels and with one another, and ranks arrive unevenly.
constexpr double kSlowShareInNode = 0.8;
constexpr double kSlowShareOfNetwork = 0.6;
constexpr double kFastShareOfNetworkCard = 0.92;

struct Readings {
  std::vector<double> copies, copies_between_nodes, rings, all_reduces, network;
};

void ReadCopies(const fabric::Result& result, const fabric::Topology& topology, Readings& into) {
  const size_t size = std::min({result.rows.size(), result.columns.size(), topology.gpus.size()});
  for (size_t to = 0; to < size; ++to) {
    for (size_t from = 0; from < size; ++from) {
      const double rate = result.cell(to, from) / (result.both_ways ? 2 : 1) * kShareOfCopyRate;
      if (from == to || rate <= 0) continue;
      (topology.node_of[from] == topology.node_of[to] ? into.copies : into.copies_between_nodes)
          .push_back(rate);
    }
  }
}

void ReadBusRates(const fabric::Result& result, const fabric::Topology& topology, Readings& into) {
  const bool is_all_reduce = Contains(result.name, "all_reduce") || result.name == "nccl_tests";
  const bool is_ring =
      Contains(result.name, "all_gather") || Contains(result.name, "reduce_scatter");
  const bool is_small = result.message_bytes > 0 && result.message_bytes < kSmallestTellingMessage;
  if (is_small || !(is_all_reduce || is_ring)) return;
  const bool spans_nodes = topology.nodes.size() > 1 && !Contains(result.name, "within_nodes");
  const auto per_node = static_cast<double>(topology.nodes[0].size());
  for (const fabric::Sample& sample : result.samples) {
    if (sample.value <= 0) continue;
    if (spans_nodes) {
      into.network.push_back(sample.value / per_node);
    } else {
      (is_ring ? into.rings : into.all_reduces).push_back(sample.value);
    }
  }
}

}  // namespace

// The latencies are assumptions, for NCCL's quickest protocol and its slowest.
LinkRange UsualLinks(const Gpu& gpu) {
  return {.fast = {gpu.ring_rate, gpu.all_reduce_rate, gpu.network_rate * kFastShareOfNetworkCard,
                   0.6e-6, 2.7e-6},
          .slow = {gpu.ring_rate * kSlowShareInNode, gpu.ring_rate * kSlowShareInNode,
                   gpu.network_rate * kSlowShareOfNetwork, 3.4e-6, 14e-6}};
}

void TakeRatesFrom(const fabric::Report& report, LinkRange& links) {
  Readings found;
  const fabric::Topology topology(report.gpus);
  for (const fabric::Result& result : report.results) {
    if (result.is_latency || report.gpus.empty()) continue;
    if (result.link == fabric::Link::kNetwork) ReadBusRates(result, topology, found);
    if (result.link == fabric::Link::kFabric && result.is_pairs)
      ReadCopies(result, topology, found);
  }
  // What NCCL itself has reached counts before copies.
  if (found.rings.empty()) found.rings = found.copies;
  if (found.network.empty()) found.network = found.copies_between_nodes;
  links.has_measured_node = !found.rings.empty() || !found.all_reduces.empty();
  links.has_measured_network = !found.network.empty();
  if (!links.has_measured_node && !links.has_measured_network) {
    throw UsageError(
        "--fabric: the report has no rate between GPUs. Make one with `heddle fabric -s pairwise "
        "nccl --json FILE`, or give the output of nccl-tests for messages of 64 MiB and more");
  }
  // The slowest link sets a group's pace, but few groups hold it.
  if (links.has_measured_node) {
    const double gain = links.fast.all_reduce_rate / links.fast.ring_rate;
    // An all-reduce well above the usual rate of a ring had the switches' help.
    const bool had_help = found.rings.empty() && Median(found.all_reduces) > links.fast.ring_rate;
    if (found.rings.empty()) found.rings = found.all_reduces;
    if (found.all_reduces.empty()) found.all_reduces = found.rings;
    links.fast.all_reduce_rate = Median(found.all_reduces);
    links.fast.ring_rate = Median(found.rings) / (had_help ? gain : 1);
    links.slow.ring_rate = links.slow.all_reduce_rate =
        std::ranges::min(found.rings) / (had_help ? gain : 1) * kSlowShareInNode;
  }
  if (links.has_measured_network) {
    links.fast.network_rate = Median(found.network);
    links.slow.network_rate =
        std::ranges::min(found.network) * kSlowShareOfNetwork / kFastShareOfNetworkCard;
  }
}

double CallSeconds(const Call& call, const std::vector<int>& ranks, int ranks_per_node,
                   const Links& links) {
  std::map<int, int> by_node;
  for (const int rank : ranks) ++by_node[rank / ranks_per_node];
  const auto size = static_cast<double>(ranks.size());
  const auto nodes = static_cast<double>(by_node.size());
  const double local = size / nodes;
  if (size < 2) return 0;
  const double gigabytes = call.bytes / 1e9;
  if (call.peer >= 0 || call.operation == "permute") {
    return kCallSeconds + (nodes > 1 ? links.network_hop_seconds + gigabytes / links.network_rate
                                     : links.hop_seconds + gigabytes / links.ring_rate);
  }
  const double of_tree =
      (local - 1) * links.hop_seconds + std::ceil(std::log2(nodes)) * links.network_hop_seconds;
  const double of_ring =
      (size - nodes) * links.hop_seconds + (nodes - 1) * links.network_hop_seconds;
  // Nothing is passed on in these, so a GPU's share for other nodes goes through its own card.
  if (call.operation == "all_to_all" || call.operation == "gather" || call.operation == "scatter") {
    return kCallSeconds + of_tree +
           gigabytes / size *
               std::max((local - 1) / links.ring_rate, (size - local) / links.network_rate);
  }
  // A group's rings use the cards of all its GPUs in a node.
  const bool is_all_reduce = call.operation == "all_reduce" || call.operation == "barrier";
  const bool has_sharp = is_all_reduce && local > kLargestGroupWithoutSharp;
  double rate = has_sharp ? links.all_reduce_rate : links.ring_rate;
  if (nodes > 1) rate = std::min(local > 1 ? rate : links.network_rate, local * links.network_rate);
  const double share = (size - 1) / size;
  if (is_all_reduce) return kCallSeconds + 2 * (of_tree + gigabytes * share / rate);
  const bool has_root = call.operation == "broadcast" || call.operation == "reduce";
  return kCallSeconds + of_ring + gigabytes * (has_root ? 1 : share) / rate;
}

}  // namespace heddle::forecast
