// Public.
#pragma once

#include <cstdint>
#include <string_view>

namespace heddle {

// Max and min pass NaN on. On bool, sum is "or". Integer sums wrap. Avg needs a float type.
enum class ReduceOp : uint8_t { kSum, kAvg, kMax, kMin };

// Internal. Whether reducing by both gives one value in either order.
constexpr bool Commute(ReduceOp a, ReduceOp b) {
  return a == b || (a <= ReduceOp::kAvg && b <= ReduceOp::kAvg);
}

// "sum", "avg", "max", "min".
constexpr std::string_view Name(ReduceOp op) {
  constexpr std::string_view kNames[] = {"sum", "avg", "max", "min"};
  return kNames[static_cast<int>(op)];
}

}  // namespace heddle
