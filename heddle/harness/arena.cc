#include "heddle/harness/arena.h"

#include <algorithm>
#include <cstring>

#include "heddle/compare/locator.h"
#include "heddle/core/sizes.h"
#include "heddle/kernels/copy.h"
#include "heddle/kernels/reduce.h"

namespace heddle::harness {
namespace {

constexpr uint16_t kNanWord = 0xffff;
constexpr uint16_t kCanaryWord = 0x3c3c;
// Enough for aligned vector loads, and little enough to see a small overrun.
constexpr int64_t kTightAlignment = 64;
// A fence is wide enough for a stray copy of the tensor and a stray tile of this many rows, whose
// stride may span a few heads as well. Beyond kWidestFence it would only cost time.
constexpr double kTileRows = 128;
constexpr double kHeadsInStride = 4;
constexpr double kWidestFence = 4e6;
constexpr int64_t kFenceAlignment = 4096;
// A larger tensor is not copied again, so writes around it go unseen.
constexpr int64_t kLargestWatched = int64_t{4} << 30;

void FillWords(const Tensor& bytes, uint16_t word) {
  if (bytes.gpu() == LogicalGpu::Host()) {
    std::fill_n(bytes.data<uint16_t>(), bytes.numel() / 2, word);
  } else {
    Fill(bytes.Reinterpret(DType::kI16), static_cast<int16_t>(word));
  }
}

bool SameBytes(const Tensor& a, const Tensor& b) {
  if (a.gpu() == LogicalGpu::Host()) return std::memcmp(a.data(), b.data(), a.bytes()) == 0;
  const Shape rows{a.numel() / Arena::kGapBytes, Arena::kGapBytes / 8};
  const Tensor difference =
      a.Reinterpret(DType::kI64).Reshape(rows) - b.Reinterpret(DType::kI64).Reshape(rows);
  return ToValues(Reduce(ReduceOp::kMax, difference))[0] == 0 &&
         ToValues(Reduce(ReduceOp::kMin, difference))[0] == 0;
}

}  // namespace

Arena::Arena(const ops::Signature& signature, const ops::Problem& problem,
             const BufferSetup& buffers)
    : signature_(signature), problem_(problem), buffers_(buffers) {
  for (const ops::Role& role : problem.roles) {
    const Shape shape = role.ShapeAt(problem.sizes);
    const int64_t bytes = NumElements(shape) * SizeOf(role.dtype);
    const double stray = static_cast<double>(bytes) + kTileRows * shape.back() *
                                                          SizeOf(role.dtype) *
                                                          (shape.size() > 2 ? kHeadsInStride : 1);
    const int64_t fence =
        RoundUp(static_cast<int64_t>(std::min(stray, kWidestFence)), kFenceAlignment);
    const int64_t end = bytes_ + RoundUp(bytes + 2 * fence, kGapBytes);
    const int64_t data =
        buffers.guard_pages ? end - RoundUp(bytes, kTightAlignment) : bytes_ + fence;
    slots_.push_back({bytes_, data, data + bytes, end});
    bytes_ = end + kGapBytes;
  }
}

std::vector<int64_t> Arena::GapOffsets() const {
  std::vector<int64_t> offsets{0};
  for (const Slot& slot : slots_) offsets.push_back(slot.end);
  return offsets;
}

Tensor Arena::View(int role) const {
  const std::vector<int>& layout = signature_.layouts[role];
  const Shape shape = problem_.roles[role].ShapeAt(problem_.sizes);
  Shape stored(shape.size());
  std::vector<int> position(shape.size());
  for (int i = 0; i < std::ssize(layout); ++i) {
    stored[i] = shape[layout[i]];
    position[layout[i]] = i;
  }
  return Bytes(slots_[role].data, slots_[role].data_end)
      .Reinterpret(problem_.roles[role].dtype)
      .Reshape(stored)
      .Permute(position);
}

void Arena::PrefillOutput() const {
  if (buffers_.prefill) {
    Fill(View(problem_.input_count()), *buffers_.prefill);
  } else {
    FillWords(Bytes(slots_.back().data, slots_.back().data_end),
              compare::UnwrittenWord(problem_.output().dtype));
  }
}

void Arena::Prepare(const Tensor& memory, const ops::Inputs& inputs) {
  memory_ = memory;
  for (int role = 0; role < std::ssize(slots_); ++role) {
    const Slot& slot = slots_[role];
    const bool is_input = role < problem_.input_count();
    const bool zeros = (buffers_.zero_fences >> role & 1) != 0;
    // A GPU has no unreadable gaps, so there they extend the fences.
    const int64_t gap = memory.gpu() == LogicalGpu::Host() ? 0 : kGapBytes;
    uint16_t fence = kCanaryWord;
    if (is_input) fence = zeros ? 0 : kNanWord;
    FillWords(Bytes(slot.begin - (role == 0 ? gap : 0), slot.end + gap), fence);
    if (is_input) {
      Copy(inputs[role], View(role));
    } else {
      PrefillOutput();
    }
    before_.push_back(slot.end - slot.begin > kLargestWatched
                          ? Tensor()
                          : Clone(Bytes(slot.begin, slot.end), memory.gpu()));
  }
  memory.gpu().stream().Synchronize();
}

void Arena::Collect(const LogicalGpu& gpu, Outcome& outcome) {
  outcome.out = Clone(View(problem_.input_count()), gpu);
  PrefillOutput();
  for (int role = problem_.input_count(); role >= 0; --role) {
    const Slot& slot = slots_[role];
    if (before_[role].numel() == 0 || SameBytes(Bytes(slot.begin, slot.end), before_[role]))
      continue;
    const Tensor now = To(Bytes(slot.begin, slot.end), LogicalGpu::Host());
    const Tensor then = To(before_[role], LogicalGpu::Host());
    int64_t first = 0;
    int64_t last = now.numel() - 1;
    while (first < last && now.data()[first] == then.data()[first]) ++first;
    while (first < last && now.data()[last] == then.data()[last]) --last;
    outcome.out_of_bounds.push_back(AccessAt(role, slot.begin + first, slot.begin + last));
  }
}

std::optional<OutOfBoundsAccess> Arena::ExplainFault(int64_t offset) const {
  for (int role = 0; role < std::ssize(slots_); ++role) {
    if (offset < slots_[role].begin - kGapBytes / 2 || offset >= slots_[role].end + kGapBytes / 2)
      continue;
    OutOfBoundsAccess access = AccessAt(role, offset, offset);
    access.is_write = role == problem_.input_count();
    return access;
  }
  return std::nullopt;
}

OutOfBoundsAccess Arena::AccessAt(int role, int64_t first_byte, int64_t last_byte) const {
  const Slot& slot = slots_[role];
  const int64_t size = SizeOf(problem_.roles[role].dtype);
  const auto element = [&](int64_t byte) { return byte / size - slot.data / size; };
  return {problem_.roles[role].name, element(first_byte), element(last_byte),
          element(slot.data_end)};
}

}  // namespace heddle::harness
