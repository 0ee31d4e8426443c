#include "heddle/kernels/attention.h"

#include <fmt/format.h>

#include <cmath>

#include "heddle/core/error.h"
#include "heddle/kernels/backend.h"
#include "heddle/kernels/copy.h"
#include "heddle/kernels/operands.h"

namespace heddle {
namespace {

void RequireAttention(const Tensor& q, const Tensor& k, const Tensor& v,
                      const AttentionOptions& options) {
  RequireOneGpu("Attention", {&q, &k, &v});
  RequireAttentionShapes(q.shape(), k.shape(), v.shape());
  if (options.scale && !(*options.scale > 0 && std::isfinite(*options.scale))) {
    throw UsageError(fmt::format("Attention: scale is {}, but must be positive", *options.scale));
  }
}

DType WorkingType(const Tensor& q) {
  const bool native = BackendOf(q.gpu()).has_tensor_cores && q.size(-1) <= kTensorCoreMaxDim;
  return Is16BitFloat(q.dtype()) && !native ? DType::kF32 : q.dtype();
}

AttentionParams::Operand AsOperand(const Tensor& tensor) {
  return {tensor.data(), tensor.stride(0), tensor.stride(1), tensor.stride(2)};
}

Tensor Attend(const Tensor& q, const Tensor& k, const Tensor& v, const AttentionOptions& options,
              DType dtype, double* log_sum_exp) {
  if (q.numel() == 0 || k.numel() == 0) return Full(q.gpu(), q.shape(), dtype, 0);
  const Tensor queries = WithUsableRows(q, dtype);
  const Tensor keys = WithUsableRows(k, dtype);
  const Tensor values = WithUsableRows(v, dtype);
  const Tensor out = NewWithUsableRows(q.gpu(), q.shape(), dtype);
  const double scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(q.size(3))));
  AttentionParams p{dtype,          AsOperand(queries), AsOperand(keys),     AsOperand(values),
                    AsOperand(out), log_sum_exp,        q.size(0),           q.size(1),
                    k.size(1),      q.size(2),          k.size(2),           q.size(3),
                    scale,          options.causal,     options.causal_shift};
  // With one query, the heads that share keys become a tile of queries, which reads those keys
  // once.
  if (p.seq == 1 && log_sum_exp == nullptr && p.KeysSeenBy(0) == p.kv_seq && p.heads > p.kv_heads) {
    p.seq = p.heads / p.kv_heads;
    p.heads = p.kv_heads;
    p.causal = false;
    for (AttentionParams::Operand* operand : {&p.q, &p.out}) {
      operand->token_stride = operand->head_stride;
      operand->head_stride *= p.seq;
    }
  }
  BackendOf(q.gpu()).attention(q.gpu(), p);
  return Contiguous(out);
}

}  // namespace

Tensor Attention(const Tensor& q, const Tensor& k, const Tensor& v,
                 const AttentionOptions& options) {
  RequireAttention(q, k, v, options);
  RequireOneFloatType("Attention", {&q, &k, &v});
  return Cast(Attend(q, k, v, options, WorkingType(q), nullptr), q.dtype());
}

std::string_view AttentionKernelName(const Tensor& q) {
  const DType dtype = WorkingType(q);
  if (dtype == DType::kF64) return "float64 reference";
  if (Is16BitFloat(dtype)) return "tensor cores";
  return q.gpu().device().kind() == DeviceKind::kCpu ? "fp32 on vector units"
                                                     : "fp32 on CUDA cores";
}

AttentionReference ReferenceAttention(const Tensor& q, const Tensor& k, const Tensor& v,
                                      const AttentionOptions& options) {
  RequireAttention(q, k, v, options);
  const Tensor log_sum_exp = Full(q.gpu(), {q.size(0), q.size(1), q.size(2), 1}, DType::kF64, 0);
  return {Attend(q, k, v, options, DType::kF64, log_sum_exp.data<double>()), log_sum_exp};
}

}  // namespace heddle
