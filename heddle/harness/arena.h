#pragma once

#include <optional>
#include <vector>

#include "heddle/harness/kernel.h"

namespace heddle::harness {

// One call's tensors, laid out in a block of memory that the kernel's process also sees:
//
//     gap | fence | tensor | fence | gap | fence | tensor | fence | gap
//
// Inputs are fenced with NaN and the output with a finite canary. On the CPU the kernel's process
// makes the gaps unreadable.
class Arena {
 public:
  static constexpr int64_t kGapBytes = 64 << 10;  // A whole page, on Arm too.

  Arena(const ops::Signature& signature, const ops::Problem& problem, const BufferSetup& buffers);

  int64_t bytes() const { return bytes_; }
  int64_t OffsetOf(int role) const { return slots_[role].data; }
  std::vector<int64_t> GapOffsets() const;

  // Fills `memory`, of bytes() bytes, for the call, and remembers what it then holds.
  void Prepare(const Tensor& memory, const ops::Inputs& inputs);

  // After the call: copies the output to `gpu`, and finds what else has changed.
  void Collect(const LogicalGpu& gpu, Outcome& outcome);

  // The tensor next to the gap that `offset` lies in, if any.
  std::optional<OutOfBoundsAccess> ExplainFault(int64_t offset) const;

 private:
  struct Slot {
    int64_t begin, data, data_end, end;
  };

  Tensor Bytes(int64_t begin, int64_t end) const { return memory_.Slice(0, begin, end - begin); }
  // In the operation's own order of dims, whatever the layout.
  Tensor View(int role) const;
  void PrefillOutput() const;
  OutOfBoundsAccess AccessAt(int role, int64_t first_byte, int64_t last_byte) const;

  const ops::Signature& signature_;
  const ops::Problem& problem_;
  BufferSetup buffers_;
  std::vector<Slot> slots_;
  int64_t bytes_ = kGapBytes;
  Tensor memory_;
  std::vector<Tensor> before_;  // Of each slot.
};

}  // namespace heddle::harness
