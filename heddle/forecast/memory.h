#pragma once

// Where a rank's memory goes.

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "heddle/forecast/trace.h"

namespace heddle::forecast {

// The values of Block::use, with those that last longest first.
inline constexpr std::array<std::string_view, 7> kUses = {
    "parameters", "optimizer", "other", "gradients", "communication", "activations", "temporaries"};

// As a report says it: "optimizer state".
std::string_view DescribeUse(std::string_view use);

struct MemoryUse {
  struct Place {
    std::string site;
    std::string module;
    int64_t bytes = 0;
  };

  std::string use;
  int64_t bytes = 0;
  std::vector<Place> places;  // The largest first.
};

struct Peak {
  int64_t moment = 0;
  Phase phase;
  std::vector<MemoryUse> uses;  // The largest first. They lack the allocator's rounding.
};

Peak FindPeak(const Trace& trace);

// "in the backward pass of step 2".
std::string Describe(const Phase& phase);

struct MemoryCurve {
  int64_t first = 0;                                     // A moment.
  std::vector<std::array<int64_t, kUses.size()>> bytes;  // For each moment from then on.
};

MemoryCurve CurveOfStep(const Trace& trace, int step);

}  // namespace heddle::forecast
