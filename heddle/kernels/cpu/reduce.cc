#include "heddle/core/sizes.h"
#include "heddle/core/thread_pool.h"
#include "heddle/kernels/cpu/kernels.h"
#include "heddle/kernels/scalar_math.h"

namespace heddle::cpu {
namespace {

// Halving keeps the rounding error of a long sum logarithmic in its length.
template <typename T>
Accumulator<T> Total(BinaryOp step, const T* terms, int64_t stride, int64_t count) {
  if (count > 64) {
    const int64_t half = count / 2;
    return Apply(step, Total(step, terms, stride, half),
                 Total(step, terms + half * stride, stride, count - half));
  }
  auto total = Convert<Accumulator<T>>(terms[0]);
  for (int64_t i = 1; i < count; ++i)
    total = Apply(step, total, Convert<Accumulator<T>>(terms[i * stride]));
  return total;
}

}  // namespace

void Reduce(const ReduceParams& p) {
  ParallelFor(p.outer * p.inner, CeilDiv(1 << 15, p.length), [&](int64_t begin, int64_t end) {
    VisitDType(p.dtype, [&]<typename T>(T) {
      for (int64_t i = begin; i < end; ++i) {
        const T* terms =
            static_cast<const T*>(p.in) + i / p.inner * p.length * p.inner + i % p.inner;
        static_cast<T*>(p.out)[i] =
            Finish<T>(p.op, Total(StepOf(p.op), terms, p.inner, p.length), p.length);
      }
    });
  });
}

}  // namespace heddle::cpu
