#include "heddle/comm/routing.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "heddle/comm/devices.h"
#include "heddle/core/error.h"
#include "heddle/core/text.h"
#include "heddle/device/timeline.h"
#include "heddle/kernels/operands.h"
#include "heddle/report/ranges.h"

namespace heddle::comm {
namespace {

std::string Holder(const Tensor& tensor) {
  const std::optional<int> rank = tensor.gpu().rank();
  return rank ? fmt::format("rank {}", *rank) : tensor.gpu().name();
}

void RequireAlike(const Routing& routing) {
  const Tensor& first = routing.sources[0][0];
  RequireReducible(routing.name, routing.op, first.dtype());
  for (const Tensors bundle : routing.sources) {
    if (bundle.size() > 1) RequireArithmeticType(routing.name, first.dtype());
  }
  for (const auto* bundles : {&routing.sources, &routing.destinations}) {
    for (const Tensors bundle : *bundles) {
      for (const Tensor& tensor : bundle) {
        const Tensor& model = tensor.dtype() == first.dtype() ? bundle[0] : first;
        if (tensor.dtype() == first.dtype() && tensor.shape() == model.shape()) continue;
        throw UsageError(fmt::format("{} at {}: {} has {}, but {} has {}", routing.name,
                                     internal::CallScope::Current(), Holder(tensor),
                                     tensor.Describe(), Holder(model), model.Describe()));
      }
    }
  }
}

// "[3, 5] on ranks 0..2 and [1, 5] on rank 3".
std::string DescribeSide(const std::vector<Tensors>& bundles) {
  constexpr size_t kMostShapes = 3;
  std::vector<std::pair<Shape, std::vector<int>>> holders;
  for (const Tensors bundle : bundles) {
    if (holders.empty() || holders.back().first != bundle[0].shape())
      holders.push_back({bundle[0].shape(), {}});
    for (const Tensor& tensor : bundle) {
      if (const auto rank = tensor.gpu().rank()) holders.back().second.push_back(*rank);
    }
  }
  std::vector<std::string> parts;
  for (size_t i = 0; i < std::min(holders.size(), kMostShapes); ++i) {
    const auto& [shape, ranks] = holders[i];
    parts.push_back(FormatShape(shape));
    if (!ranks.empty())
      parts.back() += (ranks.size() > 1 ? " on ranks " : " on rank ") + FormatIndices(ranks);
  }
  if (holders.size() > kMostShapes) parts.emplace_back("more");
  return Join(parts, " and ");
}

}  // namespace

void Routing::Connect(const std::vector<Shape>& source_offsets,
                      const std::vector<Shape>& destination_offsets) {
  for (size_t from = 0; from < sources.size(); ++from) {
    if (sources[from][0].numel() == 0) continue;
    const Shape& here = source_offsets[from];
    Route route{from, 0, here, here, here};
    for (size_t to = 0; to < destinations.size(); ++to) {
      const Shape& there = destination_offsets[to];
      bool overlaps = true;
      for (size_t dim = 0; overlaps && dim < here.size(); ++dim) {
        const int64_t start = std::max(here[dim], there[dim]);
        const int64_t end = std::min(here[dim] + sources[from][0].shape()[dim],
                                     there[dim] + destinations[to][0].shape()[dim]);
        route.source_offset[dim] = start - here[dim];
        route.destination_offset[dim] = start - there[dim];
        route.shape[dim] = end - start;
        overlaps = end > start;
      }
      route.destination = to;
      if (overlaps) routes.push_back(route);
    }
  }
}

std::vector<LogicalGpu> Routing::gpus() const {
  std::vector<LogicalGpu> all;
  for (const auto* bundles : {&sources, &destinations}) {
    for (const Tensors bundle : *bundles) {
      for (const Tensor& tensor : bundle) all.push_back(tensor.gpu());
    }
  }
  return all;
}

std::vector<Tensors> Singly(Tensors tensors) {
  std::vector<Tensors> bundles;
  for (const Tensor& tensor : tensors) bundles.emplace_back(&tensor, 1);
  return bundles;
}

void Run(const Routing& routing) {
  RequireAlike(routing);
  std::vector<LogicalGpu> gpus = routing.gpus();
  const Devices devices = DevicesOf(gpus);
  if (AllRemote(devices)) return;
  std::optional<timeline::Interval> interval;
  if (timeline::IsOn()) {
    std::set<Stream*> seen;
    std::erase_if(gpus, [&](const LogicalGpu& gpu) { return !seen.insert(&gpu.stream()).second; });
    interval.emplace(gpus, "collective", routing.name,
                     Describe(routing) + ", at " + internal::CallScope::Current());
  }
  (devices.size() == 1 ? RunFused : RunHybrid)(routing);
}

std::string Describe(const Routing& routing) {
  // The words leave out offsets, the order of ranks, and shapes beyond the first few.
  std::string rest;
  for (const Routing::Route& route : routing.routes) {
    rest += fmt::format("{}>{}:{}>{}:{};", route.source, route.destination, route.source_offset,
                        route.destination_offset, route.shape);
  }
  for (const LogicalGpu& gpu : routing.gpus()) rest += fmt::format("{},", gpu.rank().value_or(-1));
  const bool reduces = routing.sources[0].size() > 1;
  return fmt::format("{}{} of {} from {} to {} (plan {})", routing.name,
                     reduces ? fmt::format(" ({})", Name(routing.op)) : "",
                     Name(routing.sources[0][0].dtype()), DescribeSide(routing.sources),
                     DescribeSide(routing.destinations), Fingerprint(rest).substr(0, 8));
}

}  // namespace heddle::comm
