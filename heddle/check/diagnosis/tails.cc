#include <fmt/format.h>

#include <algorithm>

#include "heddle/check/diagnosis/rules.h"
#include "heddle/core/sizes.h"
#include "heddle/core/text.h"
#include "heddle/kernels/copy.h"

namespace heddle::check {
namespace {

using Names = std::vector<std::string>;

constexpr int64_t kLargestTile = 4096;

int64_t ProductOf(const Names& names, const Problem& problem) {
  int64_t product = 1;
  for (const std::string& name : names) product *= problem.size(name);
  return product;
}

bool IsLong(const Lab& lab, const std::string& size) {
  const std::string& axis = lab.operation().FindSize(size)->axis;
  return axis == "token" || axis == "dim";
}

// Unwritten elements at several shapes, to which a rule about tiles must fit.
class Census {
 public:
  struct Count {
    Problem problem;
    Region unwritten;
  };

  explicit Census(Lab& lab) : lab_(lab) {}

  bool Take(const Sizes& changes) {
    const std::optional<Trial> trial = lab_.At(changes);
    const auto result = lab_.Run(trial);
    if (result && !result->aborted) counts.push_back({trial->problem, result->unwritten});
    return result && !result->aborted;
  }

  // Whether, with the product of each group of sizes cut down to whole tiles, all counts agree.
  bool Fits(const std::vector<std::pair<Names, int64_t>>& cuts) const {
    return std::all_of(counts.begin(), counts.end(), [&](const Count& count) {
      int64_t written = count.unwritten.compared;
      for (const auto& [names, tile] : cuts) {
        const int64_t length = ProductOf(names, count.problem);
        written = written / length * (length / tile * tile);
      }
      return count.unwritten.count == count.unwritten.compared - written;
    });
  }

  bool SawAWrite() const {
    return std::any_of(counts.begin(), counts.end(), [](const Count& count) {
      return count.unwritten.count < count.unwritten.compared;
    });
  }

  std::vector<Count> counts;

 private:
  Lab& lab_;
};

Explanation FloorDivision(const std::string& what, const Names& sizes, int64_t tile) {
  return {.cause = "floor_division",
          .detail = fmt::format("The failure vanishes when {} is a multiple of {}; {}.",
                                Join(sizes, " * "), tile, what),
          .suspects = sizes,
          .multiples = {{sizes.back(), tile}}};
}

// Whether the last index along `size` has any part in the result.
bool LastTermMatters(Lab& lab, const Trial& trial, const std::string& size) {
  const auto plain = lab.Run(trial);
  if (!plain || plain->aborted) return true;
  for (int role = 0; role < trial.problem.input_count(); ++role) {
    const std::vector<std::string>& dims = trial.problem.roles[role].dims;
    for (int dim = 0; dim < std::ssize(dims); ++dim) {
      const SizeSpec& spec = *lab.operation().FindSize(dims[dim]);
      if ((lab.call().Follows(spec) ? spec.same_as : spec.name) != size) continue;
      Inputs changed = plain->inputs;
      changed[role] = Clone(changed[role], LogicalGpu::Host());
      Fill(changed[role].Select(dim, changed[role].size(dim) - 1), 3);
      Trial probe = trial;
      probe.given = std::make_shared<const Inputs>(changed);
      const auto result = lab.Run(probe);
      if (result && !result->aborted &&
          !Any(Differences(plain->first_piece.actual, result->first_piece.actual,
                           plain->first_piece.tolerance)) &&
          Any(Differences(plain->first_piece.expected, result->first_piece.expected,
                          plain->first_piece.tolerance))) {
        return false;
      }
    }
  }
  return true;
}

// `sound` passes, with `size` a multiple of the tile, and fails with `awkward` in its place.
std::optional<Explanation> ExplainTailOf(Lab& lab, Sizes sound, const std::string& size,
                                         int64_t awkward) {
  const int64_t round = sound.at(size);
  const auto at = [&](int64_t value) {
    sound[size] = value;
    return lab.At(sound);
  };
  const auto bad = lab.Run(at(awkward));
  if (!bad || bad->wrong.count == 0) return std::nullopt;
  for (int64_t tile = 2; tile <= round; ++tile) {
    if (round % tile != 0 || awkward % tile == 0) continue;
    // Odd multiples on both sides of the awkward size, so that a mere threshold does not fit.
    const int64_t count = std::max<int64_t>(CeilDiv(awkward, tile), 2);
    const auto beyond = at((count | 1) * tile) ? at((count | 1) * tile) : at(count * tile);
    if (!lab.IsRight(at(tile)) || !lab.IsRight(beyond)) continue;
    const std::optional<Trial> ragged =
        at(tile + CeilDiv(tile, 2)) ? at(tile + CeilDiv(tile, 2)) : at(awkward);
    if (!lab.Shows(ragged, Symptom::kWrong)) return std::nullopt;
    if (!LastTermMatters(lab, *ragged, size))
      return FloorDivision("the last partial tile plays no part in the result", {size}, tile);
    return Explanation{.cause = "tail_unmasked",
                       .detail = fmt::format("The failure vanishes when {} is a multiple of {}, "
                                             "and the last partial tile is used: what "
                                             "pads it seems to take part.",
                                             size, tile),
                       .suspects = {size},
                       .multiples = {{size, tile}}};
  }
  return std::nullopt;
}

Sizes OwnSizes(Lab& lab, const Trial& trial) {
  Sizes sizes;
  for (const std::string& name : lab.MovableSizes(true)) sizes[name] = trial.problem.size(name);
  return sizes;
}

}  // namespace

Explanation ExplainUnwritten(Lab& lab, const TrialResult& result) {
  const Problem problem = lab.base().problem;
  const Names& dims = problem.output().dims;
  Census census(lab);
  census.Take({});
  // Each size moves by itself, and the long ones also grow past any likely tile.
  for (const std::string& size : dims) {
    census.Take({{size, problem.size(size) + lab.call().rule(size).multiple}});
    if (IsLong(lab, size) &&
        !census.Take({{size, lab.call().rule(size).Nearest(problem.size(size) + 531)}}))
      census.Take({{size, problem.size(size) / 2}});
  }
  for (const std::string& size : dims) {
    if (IsLong(lab, size) && !census.SawAWrite())
      census.Take({{size, lab.call().rule(size).Nearest(1100)}});
  }
  // Of a kernel that writes nothing, every large tile would fit.
  int confirmations_left = census.counts.size() >= 2 && census.SawAWrite() ? 6 : 0;
  const auto confirm =
      [&](const std::vector<std::pair<Names, int64_t>>& cuts) -> std::optional<Explanation> {
    if (confirmations_left == 0 || !census.Fits(cuts)) return std::nullopt;
    --confirmations_left;
    Sizes whole;
    for (const auto& [names, tile] : cuts) {
      const auto movable = std::find_if(names.rbegin(), names.rend(), [&](const std::string& name) {
        return lab.At({{name, RoundUp(problem.size(name), tile)}}).has_value();
      });
      if (movable != names.rend()) whole[*movable] = RoundUp(problem.size(*movable), tile);
    }
    if (whole.empty() || !census.Take(whole) || !census.Fits(cuts)) return std::nullopt;
    Explanation explanation = FloorDivision("a count of tiles or blocks seems to round down",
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
      for (int64_t other = 2; names.size() == 2 && tile <= 256 && other <= 256; other *= 2) {
        if (auto explanation = confirm({{{names[0]}, tile}, {{names[1]}, other}}))
          return *explanation;
      }
    }
  }

  Explanation unexplained{.cause = "output_unwritten",
                          .detail = "These elements still hold what they held on entry."};
  for (size_t dim = 0; dim < dims.size(); ++dim) {
    const Ranges& ranges = result.unwritten.axes[dim + 1].ranges;
    const int64_t reach =
        ranges.size() == 1 && ranges[0].last + 1 == problem.size(dims[dim]) ? ranges[0].first : 0;
    const auto capped = reach > 0 ? lab.Run(lab.At({{dims[dim], reach}})) : std::nullopt;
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

std::optional<Trial> RoundShape(Lab& lab) {
  Sizes sizes;
  int64_t multiple = 0;
  const Names movable = lab.MovableSizes(true);
  for (auto name = movable.rbegin(); name != movable.rend(); ++name) {
    if (IsLong(lab, *name))
      sizes[*name] = lab.call().rule(*name).Nearest(64 * (multiple++ % 3 + 1));
  }
  return sizes.empty() ? std::nullopt : lab.At(sizes);
}

std::optional<Explanation> ExplainTail(Lab& lab, const Trial& small) {
  const std::optional<Trial> round = RoundShape(lab);
  const bool round_is_right = lab.IsRight(round);
  for (const std::string& size : lab.MovableSizes(true)) {
    if (!IsLong(lab, size)) continue;
    Sizes sound = OwnSizes(lab, round_is_right ? *round : small);
    if (!round_is_right)
      sound[size] = lab.call().rule(size).Nearest(768);  // For tiles of 48 or 256.
    if (!round_is_right && !lab.IsRight(lab.At(sound))) continue;
    if (auto explanation = ExplainTailOf(lab, sound, size, lab.base().problem.size(size)))
      return explanation;
  }
  return std::nullopt;
}

}  // namespace heddle::check
