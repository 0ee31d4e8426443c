#include "heddle/mesh/layers.h"

#include <fmt/format.h>

#include <cmath>

#include "heddle/mesh/collectives.h"
#include "heddle/mesh/ops.h"

namespace heddle {
namespace {

DTensor Spread(const Tensor& whole, const DeviceMesh& mesh, MeshAxis axis, Placement placement) {
  const Layout replicated(mesh.shape(), whole.shape(),
                          Placements(mesh.shape().ndim(), Placement::Replicate()));
  return DTensor::Distribute(whole, mesh, replicated.With(axis, placement).placements());
}

std::optional<DTensor> SpreadBias(const Tensor& weight, const std::optional<Tensor>& bias,
                                  const DeviceMesh& mesh, MeshAxis axis, Placement placement) {
  if (weight.ndim() != 2 || (bias && bias->shape() != Shape{weight.size(1)})) {
    throw UsageError(
        fmt::format("a linear layer takes a weight of [in, out] and a bias of [out], not {} and {}",
                    weight.Describe(), bias ? bias->Describe() : "none"));
  }
  if (!bias) return std::nullopt;
  return Spread(*bias, mesh, axis, placement);
}

}  // namespace

ColumnParallelLinear::ColumnParallelLinear(const DeviceMesh& mesh, MeshAxis axis,
                                           const Tensor& weight, const std::optional<Tensor>& bias)
    : axis_(axis),
      weight_(Spread(weight, mesh, axis, Placement::Shard(-1))),
      bias_(SpreadBias(weight, bias, mesh, axis, Placement::Shard(0))) {}

DTensor ColumnParallelLinear::Forward(const DTensor& x, CallSite site) const {
  const internal::CallScope scope(site);
  const DTensor y = Matmul(Redistribute(x, axis_, Placement::Replicate()), weight_);
  return bias_ ? y + *bias_ : y;
}

RowParallelLinear::RowParallelLinear(const DeviceMesh& mesh, MeshAxis axis, const Tensor& weight,
                                     const std::optional<Tensor>& bias)
    : axis_(axis),
      weight_(Spread(weight, mesh, axis, Placement::Shard(0))),
      bias_(SpreadBias(weight, bias, mesh, axis, Placement::Replicate())) {}

DTensor RowParallelLinear::Forward(const DTensor& x, Placement output, CallSite site) const {
  const internal::CallScope scope(site);
  const DTensor terms = Matmul(Redistribute(x, axis_, Placement::Shard(-1)), weight_);
  const DTensor y = Redistribute(terms, axis_, output);
  return bias_ ? y + *bias_ : y;
}

BlockWeights BlockWeights::Random(const LogicalGpu& gpu, int64_t hidden, int64_t kv_width,
                                  int64_t inter, DType dtype, uint64_t seed) {
  seed *= 16;
  const auto matrix = [&](int64_t in, int64_t out) {
    return RandomNormal(gpu, {in, out}, dtype, seed++) * (1 / std::sqrt(in));
  };
  const auto gains = [&] { return RandomNormal(gpu, {hidden}, dtype, seed++) * 0.1 + 1; };
  return {gains(),
          matrix(hidden, hidden),
          matrix(hidden, kv_width),
          matrix(hidden, kv_width),
          matrix(hidden, hidden),
          gains(),
          matrix(hidden, inter),
          matrix(hidden, inter),
          matrix(inter, hidden)};
}

TransformerBlock::TransformerBlock(const DeviceMesh& mesh, MeshAxis axis,
                                   const BlockWeights& weights, const BlockOptions& options)
    : axis_(axis),
      options_(options),
      attention_norm_(Spread(weights.attention_norm, mesh, axis, Placement::Replicate())),
      q_(mesh, axis, weights.q),
      k_(mesh, axis, weights.k),
      v_(mesh, axis, weights.v),
      out_(mesh, axis, weights.out),
      mlp_norm_(Spread(weights.mlp_norm, mesh, axis, Placement::Replicate())),
      gate_(Spread(weights.gate, mesh, axis, Placement::Shard(1))),
      up_(Spread(weights.up, mesh, axis, Placement::Shard(1))),
      down_(Spread(weights.down, mesh, axis, Placement::Shard(0))) {
  if (options.head_dim > 0 && weights.q.size(1) % options.head_dim == 0 &&
      weights.k.size(1) % options.head_dim == 0)
    return;
  throw UsageError(fmt::format("TransformerBlock: heads of {} do not fill q, {}, and k, {}",
                               options.head_dim, weights.q.Describe(), weights.k.Describe()));
}

DTensor TransformerBlock::Forward(const DTensor& x, CallSite site) const {
  const internal::CallScope scope(site);
  if (x.shape().size() != 3)
    throw UsageError(fmt::format("TransformerBlock: x is {}, but must be [batch, seq, hidden]",
                                 FormatShape(x.shape())));
  const int64_t batch = x.shape()[0];
  const int64_t seq = x.shape()[1];
  const auto normalised = [&](const DTensor& tokens, const DTensor& gains) {
    return Redistribute(RmsNorm(tokens, gains, options_.epsilon), axis_, Placement::Replicate());
  };
  const auto plus = [&](const DTensor& residual, const DTensor& change) {
    // Between the two halves of the all-reduce, each rank adds only its own part of the residual.
    const bool in_parts = residual.layout().placement(axis_).is_replicate() &&
                          residual.layout().AxesOf(Placement::Shard(1)).empty();
    const DTensor part = in_parts ? Redistribute(residual, axis_, Placement::Shard(1)) : residual;
    return Redistribute(part + Redistribute(change, part.placements()), residual.placements());
  };

  const DTensor input = normalised(x, attention_norm_);
  const auto heads = [&](const ColumnParallelLinear& projection) {
    const DTensor flat = projection.Forward(input);
    return flat.Reshape({batch, seq, flat.shape()[2] / options_.head_dim, options_.head_dim});
  };

  const DTensor q = heads(q_);
  const DTensor k = heads(k_);
  const DTensor v = heads(v_);
  const DTensor mixed = Attention(q, k, v, {.causal = options_.causal})
                            .Reshape({batch, seq, q.shape()[2] * options_.head_dim});
  const DTensor attended = plus(x, out_.Forward(mixed, Placement::Partial()));
  return plus(attended, GatedMlp(normalised(attended, mlp_norm_), gate_, up_, down_));
}

}  // namespace heddle
