#include "heddle/kernels/reduce.h"

#include <fmt/format.h>

#include "heddle/core/error.h"
#include "heddle/kernels/backend.h"
#include "heddle/kernels/copy.h"
#include "heddle/kernels/operands.h"

namespace heddle {

Tensor Reduce(ReduceOp op, const Tensor& x, int dim) {
  RequireArithmeticType("Reduce", x.dtype());
  RequireReducible("Reduce", op, x.dtype());
  dim = NormalizeDim(dim, x.shape());
  Shape shape = x.shape();
  shape[dim] = 1;
  if (x.size(dim) == 0) {
    if (op == ReduceOp::kSum) return Full(x.gpu(), shape, x.dtype(), 0);
    throw UsageError(
        fmt::format("Reduce: dim {} of {} is empty, so it has no {}", dim, x.Describe(), Name(op)));
  }
  Tensor out(x.gpu(), shape, x.dtype());
  if (out.numel() == 0) return out;
  const Tensor in = Contiguous(x);
  const int64_t inner = out.stride(dim);
  BackendOf(x.gpu()).reduce(
      x.gpu(), {in.data(), out.data(), x.dtype(), op, out.numel() / inner, x.size(dim), inner});
  return out;
}

Tensor Reduce(ReduceOp op, const Tensor& x) {
  // A dim at a time, so that a large tensor keeps the whole device busy.
  Tensor reduced = Is16BitFloat(x.dtype()) ? Cast(x, DType::kF32) : Contiguous(x);
  for (int dim = x.ndim() - 1; dim >= 0; --dim) reduced = Reduce(op, reduced, dim);
  return Cast(reduced, x.dtype()).Reshape({});
}

}  // namespace heddle
