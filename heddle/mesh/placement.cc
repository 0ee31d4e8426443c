#include "heddle/mesh/placement.h"

#include <fmt/format.h>

#include <charconv>

#include "heddle/core/text.h"

namespace heddle {
namespace {

Placement ParsePlacement(std::string_view text) {
  const std::string word = Lower(text);
  if (word == "r") return Placement::Replicate();
  if (word == "p") return Placement::Partial();
  for (const ReduceOp op : {ReduceOp::kSum, ReduceOp::kAvg, ReduceOp::kMax, ReduceOp::kMin}) {
    if (word == fmt::format("p{}", Name(op))) return Placement::Partial(op);
  }
  if (word.starts_with('s')) {
    int dim = 0;
    const char* const end = word.data() + word.size();
    const auto [stop, error] = std::from_chars(word.data() + 1, end, dim);
    if (error == std::errc() && stop == end) return Placement::Shard(dim);
  }
  throw PlacementError(
      fmt::format("'{}' is no placement. Write R, S<dim>, Psum, Pavg, Pmax or Pmin.", text));
}

}  // namespace

Placements ParsePlacements(std::string_view text) {
  Placements placements;
  for (const std::string_view word : Split(text, ","))
    placements.push_back(ParsePlacement(Trim(word)));
  return placements;
}

std::string FormatPlacements(const Placements& placements) {
  std::vector<std::string> words;
  for (const Placement& placement : placements) {
    words.push_back(placement.is_shard()     ? fmt::format("S{}", placement.dim())
                    : placement.is_partial() ? fmt::format("P{}", Name(placement.op()))
                                             : "R");
  }
  return Join(words, ",");
}

}  // namespace heddle
