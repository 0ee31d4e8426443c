// The members of DTensor that change its shape.

#include <fmt/format.h>

#include <algorithm>

#include "heddle/comm/collectives.h"
#include "heddle/kernels/copy.h"
#include "heddle/mesh/collectives.h"

namespace heddle {
namespace {

int64_t SizeBefore(const Shape& shape, int dim) {
  return NumElements({shape.begin(), shape.begin() + dim});
}

// The dim of `to` that begins where `dim` of `from` does, and that is worth splitting.
std::optional<int> Successor(const Shape& from, int dim, const Shape& to) {
  for (int next = 0; next < std::ssize(to); ++next) {
    if (SizeBefore(to, next) == SizeBefore(from, dim) && to[next] > 1) return next;
  }
  return std::nullopt;
}

// Whether the axes that split `dim` of `from` cut `next` of `to` between the same elements.
bool CutsAlike(const Layout& from, int dim, const Shape& to, int next) {
  Placements placements;
  for (const Placement placement : from.placements())
    placements.push_back(placement == Placement::Shard(dim) ? Placement::Shard(next)
                                                            : Placement::Replicate());
  const Layout after(from.mesh(), to, placements);
  const int64_t old_stride = ContiguousStrides(from.shape())[dim];
  const int64_t new_stride = ContiguousStrides(to)[next];
  const std::vector<int> ranks = from.mesh().Group(from.AxesOf(Placement::Shard(dim)), 0);
  return std::all_of(ranks.begin(), ranks.end(), [&](int rank) {
    return from.BoxOf(rank).shape[dim] * old_stride == after.BoxOf(rank).shape[next] * new_stride;
  });
}

void Rename(const Placements& old, int dim, Placement replacement, Placements& changed) {
  for (size_t axis = 0; axis < old.size(); ++axis) {
    if (old[axis] == Placement::Shard(dim)) changed[axis] = replacement;
  }
}

}  // namespace

DTensor DTensor::Transpose(int dim_a, int dim_b) const {
  dim_a = NormalizeDim(dim_a, shape());
  dim_b = NormalizeDim(dim_b, shape());
  Shape swapped = shape();
  std::swap(swapped[dim_a], swapped[dim_b]);
  Placements moved = placements();
  Rename(placements(), dim_a, Placement::Shard(dim_b), moved);
  Rename(placements(), dim_b, Placement::Shard(dim_a), moved);
  std::vector<Tensor> pieces;
  for (const Tensor& piece : pieces_) pieces.push_back(piece.Transpose(dim_a, dim_b));
  return {mesh_, Layout(mesh_.shape(), swapped, moved), std::move(pieces)};
}

DTensor DTensor::Reshape(const Shape& to, CallSite site) const {
  if (NumElements(to) != NumElements(shape()))
    throw UsageError(
        fmt::format("Reshape: {} and {} differ in size", FormatShape(shape()), FormatShape(to)));
  // A dim whose cuts do not carry over is gathered first, and its successor split afterwards.
  Placements before = placements();
  Placements after = placements();
  Placements wanted = placements();
  for (int dim = 0; dim < std::ssize(shape()); ++dim) {
    if (layout_.AxesOf(Placement::Shard(dim)).empty()) continue;
    const std::optional<int> next =
        NumElements(to) > 0 && shape()[dim] > 1 ? Successor(shape(), dim, to) : std::nullopt;
    const Placement split = next ? Placement::Shard(*next) : Placement::Replicate();
    const bool carries_over = split.is_shard() && CutsAlike(layout_, dim, to, *next);
    if (!carries_over) Rename(placements(), dim, Placement::Replicate(), before);
    Rename(placements(), dim, carries_over ? split : Placement::Replicate(), after);
    Rename(placements(), dim, split, wanted);
  }
  const DTensor ready = Redistribute(*this, before, site);
  Layout layout(mesh_.shape(), to, after);
  std::vector<Tensor> pieces;
  for (int rank = 0; rank < mesh_.ranks(); ++rank)
    pieces.push_back(Contiguous(ready.local(rank)).Reshape(layout.BoxOf(rank).shape));
  return Redistribute(DTensor(mesh_, std::move(layout), std::move(pieces)), wanted, site);
}

DTensor DTensor::Slice(int dim, int64_t start, int64_t length, CallSite site) const {
  dim = NormalizeDim(dim, shape());
  if (start < 0 || length < 0 || length > shape()[dim] - start) {
    throw UsageError(fmt::format("Slice: {} indices from {} do not fit dim {} of {}", length, start,
                                 dim, FormatShape(shape())));
  }
  Shape sliced_shape = shape();
  sliced_shape[dim] = length;
  DTensor sliced(mesh_, sliced_shape, dtype(), placements());
  for (const std::vector<int>& group :
       mesh_.shape().Groups(layout_.AxesOf(Placement::Shard(dim)))) {
    // Old and new pieces both run in rank order, so one pass pairs them up.
    std::vector<Tensor> sent;
    std::vector<Tensor> received;
    auto from = group.begin();
    auto to = group.begin();
    for (int64_t done = 0; done < length;) {
      const Box old_box = layout_.BoxOf(*from);
      const Box new_box = sliced.layout_.BoxOf(*to);
      const int64_t in_old = start + done - old_box.offset[dim];
      const int64_t in_new = done - new_box.offset[dim];
      if (in_old < 0 || in_old >= old_box.shape[dim]) {
        ++from;
      } else if (in_new < 0 || in_new >= new_box.shape[dim]) {
        ++to;
      } else {
        const int64_t count = std::min(old_box.shape[dim] - in_old, new_box.shape[dim] - in_new);
        sent.push_back(pieces_[*from].Slice(dim, in_old, count));
        received.push_back(sliced.local(*to).Slice(dim, in_new, count));
        done += count;
      }
    }
    comm::SendReceive(sent, received, site);
  }
  return sliced;
}

}  // namespace heddle
