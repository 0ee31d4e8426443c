#include "heddle/kernels/cpu/simd.h"

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "heddle/core/text.h"

namespace heddle::cpu {
namespace {

const std::vector<std::string> kNames{"baseline", "avx2", "avx512"};

}  // namespace

InstructionSet WidestInstructionSet() {
  InstructionSet widest = InstructionSet::kBaseline;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    widest = InstructionSet::kAvx2;
  if (__builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
    widest = InstructionSet::kAvx512;
#endif
  const char* limit = std::getenv("HEDDLE_SIMD");
  if (limit == nullptr || *limit == 0) return widest;
  return std::min(widest, static_cast<InstructionSet>(Choose(limit, kNames, "HEDDLE_SIMD")));
}

std::string_view Name(InstructionSet set) { return kNames[static_cast<int>(set)]; }

float* ThreadScratch(int64_t floats) {
  struct alignas(64) Line {
    float values[16];
  };
  thread_local std::vector<Line> lines;
  lines.resize(std::max<size_t>(lines.size(), floats / 16 + 1));
  return lines[0].values;
}

}  // namespace heddle::cpu
