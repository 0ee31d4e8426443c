#include <fmt/format.h>

#include <algorithm>

#include "heddle/check/diagnosis/rules.h"
#include "heddle/core/sizes.h"
#include "heddle/core/text.h"
#include "heddle/kernels/copy.h"

namespace heddle::check {
namespace {

using Names = std::vector<std::string>;

// The elements of one block, and of one side of a two-dimensional one.
constexpr int64_t kLargestTile = 4096;
constexpr int64_t kLargestTileSide = 256;
// A size grows by this odd amount to get past any likely tile, and if nothing has been written even
// then, to past a whole block of 1024 threads.
constexpr int64_t kPastLikelyTile = 531;
constexpr int64_t kPastLargestBlock = 1100;
// Each confirmation of a tile costs a run.
constexpr int kMostConfirmations = 6;
// Round sizes are one, two and three times this in turn, so that they differ from one another.
constexpr int64_t kRoundSize = 64;
constexpr int64_t kRoundMultiples = 3;
// A multiple of the tiles that those miss, such as 48 and 256.
constexpr int64_t kVeryRoundSize = 768;
constexpr int64_t kPowersOfTwo[] = {16, 64, 256};
// Unlike any normal draw, so that it changes a result that it takes part in.
constexpr double kProbeValue = 3;

int64_t ProductOf(const Names& names, const ops::Problem& problem) {
  int64_t product = 1;
  for (const std::string& name : names) product *= problem.size(name);
  return product;
}

// Unwritten elements at several shapes, to which a rule about tiles must fit.
class UnwrittenCounts {
 public:
  struct Count {
    ops::Problem problem;
    Region unwritten;
  };

  explicit UnwrittenCounts(Experimenter& experimenter) : experimenter_(experimenter) {}

  bool Take(const ops::Sizes& changes) {
    const std::optional<Trial> trial = experimenter_.At(changes);
    const auto result = experimenter_.Run(trial);
    if (result && !result->aborted) counts_.push_back({trial->problem, result->unwritten});
    return result && !result->aborted;
  }

  // Whether, with the product of each group of sizes cut down to whole tiles, all counts agree.
  bool Fits(const std::vector<std::pair<Names, int64_t>>& cuts) const {
    return std::all_of(counts_.begin(), counts_.end(), [&](const Count& count) {
      int64_t written = count.unwritten.compared;
      for (const auto& [names, tile] : cuts) {
        const int64_t length = ProductOf(names, count.problem);
        written = written / length * (length / tile * tile);
      }
      return count.unwritten.count == count.unwritten.compared - written;
    });
  }

  bool SawAWrite() const {
    return std::any_of(counts_.begin(), counts_.end(), [](const Count& count) {
      return count.unwritten.count < count.unwritten.compared;
    });
  }

  size_t size() const { return counts_.size(); }

 private:
  std::vector<Count> counts_;
  Experimenter& experimenter_;
};

ops::Explanation FloorDivision(const std::string& what, const Names& sizes, int64_t tile) {
  return {.cause = Cause::kFloorDivision,
          .detail = fmt::format("The failure vanishes when {} is a multiple of {}; {}.",
                                Join(sizes, " * "), tile, what),
          .suspects = sizes,
          .multiples = {{sizes.back(), tile}}};
}

// Whether the expected result has changed between two runs, and the kernel's has not.
bool IgnoresChange(const compare::Comparison& before, const compare::Comparison& after) {
  return !compare::Any(compare::Differences(before.actual, after.actual, before.tolerance)) &&
         compare::Any(compare::Differences(before.expected, after.expected, before.tolerance));
}

// The elements on the longer side of `index`.
compare::Comparison Beside(const compare::Comparison& piece, int dim, int64_t index) {
  const int64_t after = piece.expected.size(dim) - 1 - index;
  const auto side = [&](const Tensor& x) {
    return index >= after ? x.Slice(dim, 0, index) : x.Slice(dim, index + 1, after);
  };
  return {side(piece.actual), side(piece.expected), side(piece.tolerance)};
}

// Whether its indices count tokens or the like, whose results are often meant to mix.
bool IsBatchLike(const ops::Operation& operation, const std::string& size) {
  return operation.FindSize(size)->axis != "dim";
}

// Whether that index along `size` has any part in the result.
bool TermMatters(Experimenter& experimenter, const Trial& trial, const std::string& size,
                 int64_t index) {
  const auto plain = experimenter.Run(trial);
  if (!plain || plain->aborted) return true;
  for (int role = 0; role < trial.problem.input_count(); ++role) {
    const std::vector<std::string>& dims = trial.problem.roles[role].dims;
    for (int dim = 0; dim < std::ssize(dims); ++dim) {
      if (experimenter.signature().Leader(dims[dim]) != size ||
          trial.problem.roles[role].is_index())
        continue;
      ops::Inputs changed = plain->inputs;
      changed[role] = Clone(changed[role], LogicalGpu::Host());
      Fill(changed[role].Select(dim, index), kProbeValue);
      Trial probe = trial;
      probe.given = std::make_shared<const ops::Inputs>(changed);
      const auto result = experimenter.Run(probe);
      if (!result || result->aborted) continue;
      const compare::Comparison& before = plain->first_piece;
      const compare::Comparison& after = result->first_piece;
      if (IgnoresChange(before, after)) return false;
      // In a norm, an element that the sum has dropped still reaches its own place in the output.
      const int output_dim = trial.problem.output().DimOf(size);
      if (output_dim >= 0 && !IsBatchLike(experimenter.operation(), size) &&
          IgnoresChange(Beside(before, output_dim, index), Beside(after, output_dim, index)))
        return false;
    }
  }
  return true;
}

// `sound` passes, with `size` a multiple of the tile, and fails with `awkward` in its place.
std::optional<ops::Explanation> ExplainTailOf(Experimenter& experimenter, ops::Sizes sound,
                                              const std::string& size, int64_t awkward) {
  const int64_t round = sound.at(size);
  const auto at = [&](int64_t value) {
    sound[size] = value;
    return experimenter.At(sound);
  };
  const auto bad = experimenter.Run(at(awkward));
  if (!bad || bad->wrong.count == 0) return std::nullopt;
  for (int64_t tile = 2; tile <= round; ++tile) {
    if (round % tile != 0 || awkward % tile == 0) continue;
    // Odd multiples on both sides of the awkward size, so that a mere threshold does not fit.
    const int64_t count = std::max<int64_t>(CeilDiv(awkward, tile), 2);
    const auto beyond = at((count | 1) * tile) ? at((count | 1) * tile) : at(count * tile);
    if (!experimenter.IsRight(at(tile)) || !experimenter.IsRight(beyond)) continue;
    const std::optional<Trial> ragged =
        at(tile + CeilDiv(tile, 2)) ? at(tile + CeilDiv(tile, 2)) : at(awkward);
    if (!experimenter.Shows(ragged, Symptom::kWrong)) return std::nullopt;
    if (!TermMatters(experimenter, *ragged, size, ragged->problem.size(size) - 1))
      return FloorDivision("the last partial tile plays no part in the result", {size}, tile);
    return ops::Explanation{
        .cause = Cause::kTailUnmasked,
        .detail = fmt::format("The failure vanishes when {} is a multiple of {}, "
                              "and the last partial tile is used: what "
                              "pads it seems to take part.",
                              size, tile),
        .suspects = {size},
        .multiples = {{size, tile}}};
  }
  return std::nullopt;
}

// For a kernel whose one block is the size rounded up to a power of two, as is usual in Triton.
std::optional<ops::Explanation> ExplainPaddedBlock(Experimenter& experimenter, ops::Sizes sizes,
                                                   const std::string& size) {
  const auto at = [&](int64_t value) {
    sizes[size] = value;
    return experimenter.At(sizes);
  };
  for (const int64_t power : kPowersOfTwo) {
    if (!experimenter.IsRight(at(power)) || !experimenter.Shows(at(power * 3 / 4), Symptom::kWrong))
      return std::nullopt;
  }
  // A tree of sums that needs a power of two fails at the same sizes, but it loses terms.
  const Trial ragged = *at(kPowersOfTwo[0] * 3 / 4);
  for (int64_t index = 0; index < ragged.problem.size(size); ++index) {
    if (!TermMatters(experimenter, ragged, size, index)) return std::nullopt;
  }
  return ops::Explanation{
      .cause = Cause::kTailUnmasked,
      .detail = fmt::format("The failure vanishes when {} is a power of two, and every element is "
                            "used: what pads the block seems to take part.",
                            size),
      .suspects = {size}};
}

ops::Sizes OwnSizes(Experimenter& experimenter, const Trial& trial) {
  ops::Sizes sizes;
  for (const std::string& name : experimenter.MovableSizes(true))
    sizes[name] = trial.problem.size(name);
  return sizes;
}

}  // namespace

ops::Explanation ExplainUnwritten(Experimenter& experimenter, const TrialResult& result) {
  const ops::Problem problem = experimenter.base().problem;
  const Names& dims = problem.output().dims;
  UnwrittenCounts counts(experimenter);
  counts.Take({});
  // Each size moves by itself, and the long ones also grow past any likely tile.
  for (const std::string& size : dims) {
    counts.Take({{size, problem.size(size) + experimenter.signature().rule(size).multiple}});
    if (experimenter.IsTiled(size) &&
        !counts.Take({{size, experimenter.signature().rule(size).Nearest(problem.size(size) +
                                                                         kPastLikelyTile)}}))
      counts.Take({{size, problem.size(size) / 2}});
  }
  for (const std::string& size : dims) {
    if (experimenter.IsTiled(size) && !counts.SawAWrite())
      counts.Take({{size, experimenter.signature().rule(size).Nearest(kPastLargestBlock)}});
  }
  // Of a kernel that writes nothing, every large tile would fit.
  int confirmations_left = counts.size() >= 2 && counts.SawAWrite() ? kMostConfirmations : 0;
  const auto confirm =
      [&](const std::vector<std::pair<Names, int64_t>>& cuts) -> std::optional<ops::Explanation> {
    if (confirmations_left == 0 || !counts.Fits(cuts)) return std::nullopt;
    --confirmations_left;
    ops::Sizes whole;
    for (const auto& [names, tile] : cuts) {
      const auto movable = std::find_if(names.rbegin(), names.rend(), [&](const std::string& name) {
        return experimenter.At({{name, RoundUp(problem.size(name), tile)}}).has_value();
      });
      if (movable != names.rend()) whole[*movable] = RoundUp(problem.size(*movable), tile);
    }
    if (whole.empty() || !counts.Take(whole) || !counts.Fits(cuts)) return std::nullopt;
    ops::Explanation explanation = FloorDivision("a count of tiles or blocks seems to round down",
                                                 cuts[0].first, cuts[0].second);
    explanation.multiples.clear();
    return explanation;
  };
  for (unsigned subset = 1; subset < 1U << dims.size(); ++subset) {
    Names names;
    for (size_t dim = 0; dim < dims.size(); ++dim) {
      if ((subset >> dim & 1) != 0) names.push_back(dims[dim]);
    }
    for (int64_t tile = 2; tile <= kLargestTile; ++tile) {
      if (auto explanation = confirm({{names, tile}})) return *explanation;
      // A two-dimensional grid may round down both ways.
      for (int64_t other = 2;
           names.size() == 2 && tile <= kLargestTileSide && other <= kLargestTileSide; other *= 2) {
        if (auto explanation = confirm({{{names[0]}, tile}, {{names[1]}, other}}))
          return *explanation;
      }
    }
  }

  ops::Explanation unexplained{.cause = Cause::kOutputUnwritten,
                               .detail = "These elements still hold what they held on entry."};
  for (size_t dim = 0; dim < dims.size(); ++dim) {
    const Ranges& ranges = result.unwritten.axes[dim + 1].ranges;
    const int64_t reach =
        ranges.size() == 1 && ranges[0].last + 1 == problem.size(dims[dim]) ? ranges[0].first : 0;
    const auto capped =
        reach > 0 ? experimenter.Run(experimenter.At({{dims[dim], reach}})) : std::nullopt;
    if (!capped || capped->aborted || capped->unwritten.count > 0) continue;
    unexplained.detail = fmt::format(
        "The failure vanishes at {}={}, and no tile size explains it: the kernel seems to reach "
        "only that far.",
        dims[dim], reach);
    unexplained.suspects = {dims[dim]};
    unexplained.caps = {{dims[dim], reach}};
  }
  return unexplained;
}

std::optional<Trial> RoundShape(Experimenter& experimenter) {
  ops::Sizes sizes;
  int64_t multiple = 0;
  const Names movable = experimenter.MovableSizes(true);
  for (auto name = movable.rbegin(); name != movable.rend(); ++name) {
    if (experimenter.IsTiled(*name))
      sizes[*name] = experimenter.signature().rule(*name).Nearest(
          kRoundSize * (multiple++ % kRoundMultiples + 1));
  }
  return sizes.empty() ? std::nullopt : experimenter.At(sizes);
}

std::optional<ops::Explanation> ExplainTail(Experimenter& experimenter, const Trial& small) {
  const std::optional<Trial> round = RoundShape(experimenter);
  const bool round_is_right = experimenter.IsRight(round);
  for (const std::string& size : experimenter.MovableSizes(true)) {
    if (!experimenter.IsTiled(size)) continue;
    ops::Sizes sound = OwnSizes(experimenter, round_is_right ? *round : small);
    if (!round_is_right) sound[size] = experimenter.signature().rule(size).Nearest(kVeryRoundSize);
    if (!round_is_right && !experimenter.IsRight(experimenter.At(sound))) continue;
    if (auto explanation =
            ExplainTailOf(experimenter, sound, size, experimenter.base().problem.size(size)))
      return explanation;
  }
  for (const std::string& size : experimenter.MovableSizes(true)) {
    if (!experimenter.IsTiled(size)) continue;
    if (auto explanation = ExplainPaddedBlock(experimenter, OwnSizes(experimenter, small), size))
      return explanation;
  }
  return std::nullopt;
}

}  // namespace heddle::check
