// A run of a transfer is reduced into a block that stays in the L1 cache, and then stored to every
// destination, so each source is read once and each destination written once.

#ifdef __x86_64__
#include <emmintrin.h>
#endif

#include <algorithm>
#include <cstring>
#include <vector>

#include "heddle/core/sizes.h"
#include "heddle/core/thread_pool.h"
#include "heddle/kernels/cpu/kernels.h"
#include "heddle/kernels/scalar_math.h"

namespace heddle::cpu {
namespace {

// Short, so that reads and writes of neighbouring runs overlap in the memory system.
constexpr int64_t kRunLength = 256;
constexpr int64_t kBytesWorthAThread = 256 << 10;
constexpr int64_t kBytesBeyondCache = 32 << 20;

// An ordinary store first reads its cache line, which for a large output doubles its traffic.
void CopyPastCache(const void* from, void* to, int64_t bytes) {
#ifdef __x86_64__
  if ((reinterpret_cast<uintptr_t>(to) | bytes) % 16 == 0) {
    for (int64_t i = 0; i < bytes / 16; ++i) {
      _mm_stream_si128(static_cast<__m128i*>(to) + i,
                       _mm_loadu_si128(static_cast<const __m128i*>(from) + i));
    }
    return;
  }
#endif
  std::memcpy(to, from, bytes);
}

// Such stores are not ordered with the ones that announce the end of the work.
void FenceStores() {
#ifdef __x86_64__
  _mm_sfence();
#endif
}

// `length` elements of each of `count` tensors.
template <typename T>
struct Runs {
  std::byte* const* bases;
  int count;
  int64_t offset;
  int64_t step;

  T* operator[](int index) const { return reinterpret_cast<T*>(bases[index]) + offset; }
};

template <typename T>
void CopyRun(const T* from, int64_t from_step, T* to, int64_t to_step, int64_t length) {
  if (from == to) return;
  if (from_step == 1 && to_step == 1) {
    std::memcpy(to, from, length * sizeof(T));
    return;
  }
  for (int64_t i = 0; i < length; ++i) to[i * to_step] = from[i * from_step];
}

template <typename T, BinaryOp kStep>
HEDDLE_VECTORISED void ReduceRun(const Runs<T>& sources, ReduceOp op, int64_t length,
                                 T* __restrict result) {
  using Total = Accumulator<T>;
  Total totals[kRunLength];
  for (int source = 0; source < sources.count; ++source) {
    const T* terms = sources[source];
    if (sources.step != 1) {
      CopyRun(terms, sources.step, result, 1, length);
      terms = result;
    }
    if (source == 0) {
      for (int64_t i = 0; i < length; ++i) totals[i] = Convert<Total>(terms[i]);
    } else {
      for (int64_t i = 0; i < length; ++i)
        totals[i] = Apply(kStep, totals[i], Convert<Total>(terms[i]));
    }
  }
  for (int64_t i = 0; i < length; ++i) result[i] = Finish<T>(op, totals[i], sources.count);
}

template <typename T>
void RunPart(const TransferPlan& plan, const Transfer& transfer, int64_t begin, int64_t end) {
  const auto reduce = plan.op == ReduceOp::kMax   ? ReduceRun<T, BinaryOp::kMax>
                      : plan.op == ReduceOp::kMin ? ReduceRun<T, BinaryOp::kMin>
                                                  : ReduceRun<T, BinaryOp::kAdd>;
  const bool large =
      transfer.loop.numel() * int64_t{sizeof(T)} * transfer.count[Transfer::kDestination] >=
      kBytesBeyondCache;
  transfer.loop.ForEachRun(begin, end, kRunLength, [&](const auto& at, int64_t length) {
    const auto runs = [&](int side) {
      return Runs<T>{&plan.pointers[transfer.first[side]], transfer.count[side],
                     transfer.offset[side] + at.of[side], transfer.loop.step(side)};
    };
    const Runs<T> sources = runs(Transfer::kSource);
    const Runs<T> destinations = runs(Transfer::kDestination);
    const bool reduces = sources.count > 1;
    T reduced[kRunLength];
    if (reduces) reduce(sources, plan.op, length, reduced);
    const T* result = reduces ? reduced : sources[0];
    const int64_t step = reduces ? 1 : sources.step;
    for (int i = 0; i < destinations.count; ++i) {
      // In place, the line has just been read anyway.
      const bool in_place = destinations[i] == sources[std::min(i, sources.count - 1)];
      if (large && !in_place && step == 1 && destinations.step == 1) {
        CopyPastCache(result, destinations[i], length * sizeof(T));
      } else {
        CopyRun(result, step, destinations[i], destinations.step, length);
      }
    }
  });
  if (large) FenceStores();
}

// A storage type is only ever copied, for which any type of its size will do.
DType TypeToMove(DType dtype) {
  if (IsFloat8(dtype)) return DType::kI8;
  if (dtype == DType::kU16) return DType::kI16;
  if (dtype == DType::kU32) return DType::kI32;
  return dtype == DType::kU64 ? DType::kI64 : dtype;
}

}  // namespace

void RunTransfers(const TransferPlan& plan) {
  // Threads share out the elements of all transfers, laid end to end.
  std::vector<int64_t> ends;
  for (const Transfer& transfer : plan.transfers) {
    ends.push_back((ends.empty() ? 0 : ends.back()) + transfer.loop.numel());
  }
  const auto run_part =
      VisitDType(TypeToMove(plan.dtype), []<typename T>(T) { return &RunPart<T>; });
  const int64_t tensors = plan.transfers[0].count[0] + plan.transfers[0].count[1];
  const int64_t grain = RoundUp(CeilDiv(kBytesWorthAThread, tensors * SizeOf(plan.dtype)), 256);
  ParallelFor(ends.back(), grain, [&](int64_t begin, int64_t end) {
    for (size_t i = std::upper_bound(ends.begin(), ends.end(), begin) - ends.begin(); begin < end;
         ++i) {
      const int64_t start = i == 0 ? 0 : ends[i - 1];
      run_part(plan, plan.transfers[i], begin - start, std::min(end, ends[i]) - start);
      begin = ends[i];
    }
  });
}

}  // namespace heddle::cpu
