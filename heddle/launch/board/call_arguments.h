#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "heddle/core/dtype.h"
#include "heddle/job/job_state.h"

namespace heddle::launch {

using job::CallKind;

// GPUs have kernels for the first four, and for the average only of floats.
enum class Reduction : uint8_t { kSum, kAvg, kMax, kMin, kProduct, kAnd, kOr, kXor };

inline constexpr int kAnySender = -1;
inline constexpr int kOnHost = -1;

struct Buffer {
  std::byte* data;
  int64_t bytes;
};

// What a rank passes for its call of a collective or a point-to-point operation.
struct CallArguments {
  CallKind kind = CallKind::kBarrier;
  DType dtype = DType::kU8;
  Reduction reduction = Reduction::kSum;
  int peer = 0;  // The root or the other end, by position in the group.
  int tag = 0;
  int gpu = kOnHost;  // Where the buffers lie. All calls of a match use GPUs, or none does.
  // The caller's cudaStream_t, if the call is to take its place in that. Its copies then share a
  // turn of the GPU with the caller's own work, and the outputs are only enqueued. Otherwise the
  // caller's work on the buffers must have ended.
  std::optional<void*> stream;
  bool is_finite = true;
  std::span<const Buffer> inputs;
  std::span<const Buffer> outputs;
  std::string_view signature;  // The call as the script made it; see signature.h.
  std::string_view site;
};

}  // namespace heddle::launch
