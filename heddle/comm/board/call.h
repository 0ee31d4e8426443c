#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "heddle/core/dtype.h"

namespace heddle::comm {

// With n members, and `me` this one's position, each output is:
enum class CallKind : uint8_t {
  kBarrier,
  kAllReduce,      // the reduction of every member's input
  kReduce,         // the same, at the root alone
  kReduceScatter,  // the reduction of every member's input number `me`, of n
  kBroadcast,      // the root's input
  kScatter,        // the root's input number `me`, of n
  kGather,         // n of them, or none: number j is member j's input
  kAllToAll,       // n of them: number j is member j's input number `me`, of n
  kSend,
  kReceive,
};

// GPUs fold the first four, and the average only of floats.
enum class FoldOp : uint8_t { kSum, kAvg, kMax, kMin, kProduct, kAnd, kOr, kXor };

inline constexpr int kAnyMember = -1;
inline constexpr int kOnHost = -1;

struct Piece {
  std::byte* data;
  int64_t bytes;
};

// One member's part in a collective, or one end of a message.
struct Call {
  CallKind kind = CallKind::kBarrier;
  DType dtype = DType::kU8;
  FoldOp op = FoldOp::kSum;
  int peer = 0;  // The root or the other end, by position in the group.
  int tag = 0;
  int gpu = kOnHost;  // Where the pieces lie. All who meet in a call use GPUs, or none does.
  // The caller's cudaStream_t, if the call is to take its place in that. Its copies then share a
  // turn of the GPU with the caller's own work, and the outputs are only enqueued. Otherwise the
  // caller's work on the pieces must have ended.
  std::optional<void*> stream;
  bool is_finite = true;
  std::span<const Piece> inputs;
  std::span<const Piece> outputs;
  // What must be the same for all, as lines of "aspect=value", such as "dtype=float32".
  std::string_view terms;
  std::string_view description;
  std::string_view site;
};

}  // namespace heddle::comm
