#include "heddle/mesh/replicas.h"

#include <fmt/format.h>

#include <cmath>
#include <cstring>
#include <map>

#include "heddle/core/text.h"
#include "heddle/job/activity.h"
#include "heddle/kernels/copy.h"
#include "heddle/mesh/collect.h"
#include "heddle/report/ranges.h"

namespace heddle {
namespace {

std::string FingerprintOf(const Tensor& piece) {
  const Tensor copy = Clone(piece, LogicalGpu::Host());
  return Fingerprint({copy.data<char>(), static_cast<size_t>(copy.bytes())});
}

ReplicaMismatch Compare(const DTensor& x, int odd_rank, int other_rank, double tolerance) {
  ReplicaMismatch mismatch{odd_rank, other_rank};
  const Box box = x.layout().BoxOf(mismatch.rank);
  const auto fetch = [&](int rank) {
    return Assemble(x.mesh(), {x.local(rank)}, {Shape(box.shape.size())}, box.shape,
                    LogicalGpu::Host())
        .Reshape({NumElements(box.shape)});
  };
  const Tensor own = fetch(mismatch.rank);
  const Tensor other = fetch(mismatch.other_rank);
  const std::vector<double> values = ToValues(own);
  const std::vector<double> others = ToValues(other);
  const int64_t size = SizeOf(x.dtype());
  int64_t first = 0;
  for (int64_t i = 0; i < own.numel(); ++i) {
    const bool same = std::memcmp(own.data() + i * size, other.data() + i * size, size) == 0 ||
                      (tolerance > 0 && std::abs(values[i] - others[i]) <= tolerance);
    if (!same && mismatch.elements++ == 0) first = i;
  }
  mismatch.value = values[first];
  mismatch.other_value = others[first];
  mismatch.index = Unravel(first, box.shape);
  for (size_t dim = 0; dim < box.shape.size(); ++dim) mismatch.index[dim] += box.offset[dim];
  return mismatch;
}

}  // namespace

std::string ReplicaMismatch::Describe() const {
  return fmt::format(
      "rank {} has {} at {}, where its replica on rank {} has {}; they differ in {}{}", rank, value,
      FormatShape(index), other_rank, other_value, Count(elements, "element"),
      ranks.size() > 1 ? ". The odd ranks are " + FormatIndices(ranks) : "");
}

std::optional<ReplicaMismatch> FindReplicaMismatch(const DTensor& x, double tolerance,
                                                   CallSite site) {
  const internal::CallScope scope(site);
  const std::vector<MeshAxis> replicated = x.layout().AxesOf(Placement::Replicate());
  if (replicated.empty()) return std::nullopt;
  std::vector<std::string> own;
  for (const int rank : x.mesh().local_ranks()) own.push_back(FingerprintOf(x.local(rank)));
  const std::vector<std::string> fingerprints = ShareNotes(x.mesh(), "FindReplicaMismatch", own);

  std::map<int, int> witness_against;
  for (const std::vector<int>& group : x.mesh().shape().Groups(replicated)) {
    std::vector<job::Activity> values;
    for (const int rank : group) values.push_back({rank, fingerprints[rank]});
    const job::Activity& commonest = job::MostCommon(values);
    for (const int rank : group) {
      if (fingerprints[rank] != commonest.what) witness_against[rank] = commonest.rank;
    }
  }
  std::optional<ReplicaMismatch> lowest;
  for (const auto& [rank, witness] : witness_against) {
    if (!lowest || tolerance > 0) {
      ReplicaMismatch mismatch = Compare(x, rank, witness, tolerance);
      if (mismatch.elements == 0) continue;
      if (!lowest) lowest = std::move(mismatch);
    }
    lowest->ranks.push_back(rank);
  }
  return lowest;
}

}  // namespace heddle
