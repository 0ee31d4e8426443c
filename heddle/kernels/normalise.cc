#include "heddle/kernels/normalise.h"

#include "heddle/kernels/backend.h"
#include "heddle/kernels/copy.h"
#include "heddle/kernels/operands.h"

namespace heddle {
namespace {

Tensor NormaliseRows(const Tensor& x, const void* weight, double epsilon) {
  const Tensor in = Contiguous(x);
  Tensor out(x.gpu(), x.shape(), x.dtype());
  if (out.numel() == 0) return out;
  BackendOf(x.gpu()).normalise(x.gpu(), {in.data(), weight, out.data(), x.dtype(),
                                         x.numel() / x.size(-1), x.size(-1), epsilon});
  return out;
}

}  // namespace

Tensor Softmax(const Tensor& x, int dim) {
  RequireOneFloatType("Softmax", {&x});
  return Contiguous(NormaliseRows(x.Transpose(dim, -1), nullptr, 0).Transpose(dim, -1));
}

Tensor RmsNorm(const Tensor& x, const Tensor& weight, double epsilon) {
  RequireOneGpu("RmsNorm", {&x, &weight});
  RequireOneFloatType("RmsNorm", {&x, &weight});
  RequireNormShapes(x.shape(), weight.shape());
  const Tensor gains = Contiguous(weight);
  return NormaliseRows(x, gains.data(), epsilon);
}

}  // namespace heddle
