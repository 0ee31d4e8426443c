#include "heddle/forecast/memory.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>

namespace heddle::forecast {
namespace {

int64_t LastMoment(const Trace& trace) {
  int64_t last = 0;
  for (const Block& block : trace.blocks) last = std::max(last, block.end);
  return last;
}

std::vector<MemoryUse> UsesAt(const Trace& trace, int64_t moment) {
  std::map<std::string, std::map<std::pair<std::string, std::string>, int64_t>> sums;
  for (const Block& block : trace.blocks) {
    if (block.start <= moment && moment < block.end)
      sums[block.use][{block.site, block.module}] += block.bytes;
  }
  std::vector<MemoryUse> uses;
  for (const auto& [use, places] : sums) {
    MemoryUse& own = uses.emplace_back(MemoryUse{use});
    for (const auto& [place, bytes] : places) {
      own.places.push_back({place.first, place.second, bytes});
      own.bytes += bytes;
    }
    std::ranges::stable_sort(own.places, std::greater(), &MemoryUse::Place::bytes);
  }
  std::ranges::stable_sort(uses, std::greater(), &MemoryUse::bytes);
  return uses;
}

}  // namespace

std::string_view DescribeUse(std::string_view use) {
  if (use == "optimizer") return "optimizer state";
  if (use == "communication") return "communication buffers";
  return use;
}

Peak FindPeak(const Trace& trace) {
  std::vector<int64_t> bytes(LastMoment(trace) + 1);
  for (const Block& block : trace.blocks) {
    bytes[block.start] += block.bytes;
    bytes[block.end] -= block.bytes;
  }
  std::partial_sum(bytes.begin(), bytes.end(), bytes.begin());
  Peak peak{.moment = std::ranges::max_element(bytes) - bytes.begin()};
  for (const Phase& phase : trace.phases) {
    if (phase.start <= peak.moment) peak.phase = phase;
  }
  peak.uses = UsesAt(trace, peak.moment);
  return peak;
}

std::string Describe(const Phase& phase) {
  if (phase.step == 0) return "before the first step";
  return fmt::format("in the {}{} of step {}", phase.name, phase.name == "update" ? "" : " pass",
                     phase.step);
}

MemoryCurve CurveOfStep(const Trace& trace, int step) {
  int64_t first = LastMoment(trace), end = first;
  for (const Phase& phase : trace.phases) {
    if (phase.step == step) first = std::min(first, phase.start);
    if (phase.step > step) end = std::min(end, phase.start);
  }
  MemoryCurve curve{.first = first};
  curve.bytes.resize(end - first + 1);
  for (const Block& block : trace.blocks) {
    if (block.start >= end || block.end <= first) continue;
    const size_t use = std::ranges::find(kUses, block.use) - kUses.begin();
    curve.bytes[std::max(block.start, first) - first].at(use) += block.bytes;
    curve.bytes[std::min(block.end, end) - first].at(use) -= block.bytes;
  }
  curve.bytes.pop_back();
  for (size_t moment = 1; moment < curve.bytes.size(); ++moment) {
    for (size_t use = 0; use < kUses.size(); ++use)
      curve.bytes[moment][use] += curve.bytes[moment - 1][use];
  }
  return curve;
}

}  // namespace heddle::forecast
