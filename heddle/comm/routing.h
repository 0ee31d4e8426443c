#pragma once

// The one form that every collective takes inside heddle.

#include <string>
#include <string_view>
#include <vector>

#include "heddle/comm/collectives.h"

namespace heddle::comm {

// A bundle is a list of tensors of one shape, on different ranks. A route reduces a box of a source
// bundle, in order, and stores the result to a box of each tensor of a destination bundle. So a
// collective of n ranks has O(n) entries, unless every pair exchanges something else.
struct Routing {
  struct Route {
    size_t source;
    size_t destination;
    Shape source_offset;
    Shape destination_offset;
    Shape shape;
  };

  std::string_view name;
  ReduceOp op = ReduceOp::kSum;
  std::vector<Tensors> sources;
  std::vector<Tensors> destinations;
  std::vector<Route> routes;

  // Adds a route for each overlap of a source with a destination. The offsets say where each
  // bundle lies in one larger tensor.
  void Connect(const std::vector<Shape>& source_offsets,
               const std::vector<Shape>& destination_offsets);

  // Those of the sources and then of the destinations, with repeats.
  std::vector<LogicalGpu> gpus() const;
};

// Each tensor as a bundle of its own.
std::vector<Tensors> Singly(Tensors tensors);

// Checks types and shapes, and runs it by one of the two below.
void Run(const Routing& routing);

// As one kernel. All tensors lie on one physical device.
void RunFused(const Routing& routing);

// As a local step on each device, a crossing, and another local step.
void RunHybrid(const Routing& routing);

// In words that differ wherever two routings do.
std::string Describe(const Routing& routing);

}  // namespace heddle::comm
