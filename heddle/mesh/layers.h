// Public.
#pragma once

// Forward passes with Megatron's tensor parallelism along one mesh axis. Weights are given whole,
// as [in, out], and are replicated along the other axes. The input's placements choose the rest:
// shard its batch along another axis for data parallelism, and its tokens along the layer's own
// axis for sequence parallelism.

#include <optional>

#include "heddle/mesh/dtensor.h"

namespace heddle {

// x weight + bias, with the output's last dim sharded along the axis.
class ColumnParallelLinear {
 public:
  ColumnParallelLinear(const DeviceMesh& mesh, MeshAxis axis, const Tensor& weight,
                       const std::optional<Tensor>& bias = {});

  // Gathers `x` along the axis first, unless it is replicated there.
  [[nodiscard]] DTensor Forward(const DTensor& x, CallSite site = CallSite::Here()) const;

 private:
  MeshAxis axis_;
  DTensor weight_;
  std::optional<DTensor> bias_;
};

// x weight + bias, from an `x` whose last dim is sharded along the axis, or can be.
class RowParallelLinear {
 public:
  RowParallelLinear(const DeviceMesh& mesh, MeshAxis axis, const Tensor& weight,
                    const std::optional<Tensor>& bias = {});

  // `output` is the result's placement along the axis: Replicate takes an all-reduce, Shard a
  // reduce-scatter, and Partial nothing.
  [[nodiscard]] DTensor Forward(const DTensor& x, Placement output = Placement::Replicate(),
                                CallSite site = CallSite::Here()) const;

 private:
  MeshAxis axis_;
  DTensor weight_;
  std::optional<DTensor> bias_;
};

struct BlockWeights {
  Tensor attention_norm;  // [hidden]
  Tensor q;               // [hidden, heads * head_dim]
  Tensor k;               // [hidden, kv_heads * head_dim]
  Tensor v;               // The same.
  Tensor out;             // [heads * head_dim, hidden]
  Tensor mlp_norm;        // [hidden]
  Tensor gate;            // [hidden, inter]
  Tensor up;              // The same.
  Tensor down;            // [inter, hidden]

  // Scaled so that values keep their size. `kv_width` is kv_heads * head_dim.
  static BlockWeights Random(const LogicalGpu& gpu, int64_t hidden, int64_t kv_width, int64_t inter,
                             DType dtype, uint64_t seed);
};

struct BlockOptions {
  int64_t head_dim = 128;
  bool causal = true;
  double epsilon = 1e-6;
};

// Attention and then a gated MLP, each after an RMSNorm and around a residual, as in Llama but with
// no position embedding. Ranks need not divide the heads, though that costs gathers.
class TransformerBlock {
 public:
  TransformerBlock(const DeviceMesh& mesh, MeshAxis axis, const BlockWeights& weights,
                   const BlockOptions& options = {});

  // `x` is [batch, seq, hidden]. The result has its shape and placements.
  [[nodiscard]] DTensor Forward(const DTensor& x, CallSite site = CallSite::Here()) const;

 private:
  MeshAxis axis_;
  BlockOptions options_;
  DTensor attention_norm_;
  ColumnParallelLinear q_;
  ColumnParallelLinear k_;
  ColumnParallelLinear v_;
  RowParallelLinear out_;
  DTensor mlp_norm_;
  DTensor gate_;
  DTensor up_;
  DTensor down_;
};

}  // namespace heddle
