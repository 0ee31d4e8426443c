#pragma once

// What a back end supplies. The functions beside this file check arguments, bring operands into
// the form stated here, and never pass an empty output. Every entry only enqueues.

#include <vector>

#include "heddle/kernels/elementwise.h"
#include "heddle/kernels/reduce_op.h"
#include "heddle/tensor/strided_loop.h"

namespace heddle {

// Every destination gets the reduction of the sources, taken in order. Both are ranges of a plan's
// pointers, each moved by the same offset.
struct Transfer {
  static constexpr int kSource = 0;
  static constexpr int kDestination = 1;

  StridedLoop<2> loop;
  int64_t offset[2] = {};  // In elements.
  int first[2] = {};
  int count[2] = {};
};

// A copy or a whole collective, as one kernel. A destination may be one of its transfer's sources.
struct TransferPlan {
  DType dtype = DType::kU8;
  ReduceOp op = ReduceOp::kSum;
  std::vector<std::byte*> pointers;
  std::vector<Transfer> transfers;
};

struct MapParams {
  struct Operand {
    void* data = nullptr;  // Null for `scalar`.
    DType dtype = DType::kF64;
  };
  Operand out, a, b;
  StridedLoop<3> loop;
  double scalar = 0;
  DType compute = DType::kF32;  // f32, f64 or i64.
  bool is_binary = false;
  UnaryOp unary = UnaryOp::kIdentity;
  BinaryOp binary = BinaryOp::kAdd;
};

// Contiguous [outer, length, inner] to [outer, inner]; length > 0.
struct ReduceParams {
  const void* in;
  void* out;
  DType dtype;
  ReduceOp op;
  int64_t outer, length, inner;
};

// RMSNorm of contiguous rows, or without `weight` their softmax.
struct NormaliseParams {
  const void *in, *weight;
  void* out;
  DType dtype;
  int64_t rows, length;
  double epsilon;
};

// c = a b, or with `b_up`, activation(a b) * (a b_up). a and c are row-major; k > 0.
// Rows of 16-bit operands are aligned and padded to 16 bytes.
struct MatmulParams {
  DType dtype;
  const void *a, *b;
  void* c;
  int64_t m, n, k;
  int64_t a_pitch, b_pitch, c_pitch;
  bool b_transposed;           // b is stored as [n, k].
  const void* b_up = nullptr;  // Tensor cores only; laid out as b.
  UnaryOp activation = UnaryOp::kIdentity;
};

// Tensors are [batch, token, head, dim] with dim contiguous; kv_seq > 0. 16-bit rows are aligned
// and padded to 16 bytes.
struct AttentionParams {
  struct Operand {
    void* data;
    int64_t batch_stride, token_stride, head_stride;

    template <typename T>
    HEDDLE_PORTABLE T* Row(int64_t batch, int64_t token, int64_t head) const {
      return static_cast<T*>(data) + batch * batch_stride + token * token_stride +
             head * head_stride;
    }
  };
  DType dtype;
  Operand q, k, v, out;
  double* log_sum_exp;  // Contiguous [batch, seq, heads], or null. f64 only.
  int64_t batch, seq, kv_seq, heads, kv_heads, dim;
  double scale;
  bool causal;
  int64_t causal_shift;

  HEDDLE_PORTABLE int64_t KvHead(int64_t head) const { return head / (heads / kv_heads); }

  // Query `token` sees the keys below this. A causal mask aligns the last query with the last key.
  HEDDLE_PORTABLE int64_t KeysSeenBy(int64_t token) const {
    const int64_t seen = causal ? token + 1 + kv_seq - seq + causal_shift : kv_seq;
    return seen < 0 ? 0 : seen > kv_seq ? kv_seq : seen;
  }
};

inline constexpr int64_t kTensorCoreMaxDim = 256;

struct Backend {
  // Whether matmul and attention take f16 and bf16. Otherwise they take f32 and f64 alone.
  bool has_tensor_cores;
  void (*transfer)(const LogicalGpu&, TransferPlan);
  void (*map)(const LogicalGpu&, const MapParams&);
  void (*random_normal)(const LogicalGpu&, void* out, DType, int64_t count, uint64_t seed);
  void (*reduce)(const LogicalGpu&, const ReduceParams&);
  void (*normalise)(const LogicalGpu&, const NormaliseParams&);
  void (*matmul)(const LogicalGpu&, const MatmulParams&);
  void (*attention)(const LogicalGpu&, const AttentionParams&);
};

const Backend& CpuBackend();
const Backend& CudaBackend();

const Backend& BackendOf(const LogicalGpu& gpu);

}  // namespace heddle
