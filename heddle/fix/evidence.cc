#include "heddle/fix/evidence.h"

#include <algorithm>
#include <cmath>

#include "heddle/core/text.h"

namespace heddle::fix {
namespace {

// For each edit that has changed no wrong element, in a statement where none has. One that has
// spoilt right elements counts three times.
constexpr double kCostOfIdleEdit = 1;
constexpr double kMostCostOfIdleEdits = 7;
constexpr double kGainOfHarmless = 4;
constexpr double kGainOfProgress = 4;
// Progress beyond this is followed back through that many assignments, and fades at each.
constexpr double kMostRemaining = 0.7;
constexpr int kStepsUpstream = 3;
constexpr double kShareOfStep = 0.8;
// A long statement has many edits, which must not crowd out those of the others.
constexpr double kCostOfDoubling = 0.4;
// For suspects, progress counts for more than in the search, whose budget it may have used up.
constexpr double kWeightOfProgress = 10;
constexpr double kWeightOfCost = 0.5;

}  // namespace

void Evidence::Note(const Source& source, const Candidate& candidate,
                    const Screen::Result& result) {
  Tally& tally = by_statement_[candidate.statement.id()];
  ++tally.tried;
  tally.ran += result.has_run ? 1 : 0;
  tally.touched_bad += result.touches_bad ? 1 : 0;
  tally.touched_only_good += result.touches_good && !result.touches_bad ? 1 : 0;
  tally.harmless += result.is_harmless ? 1 : 0;
  if (!result.is_harmless) return;
  tally.least_remaining = std::min(tally.least_remaining, result.remaining);
  double& least = least_remaining_.try_emplace(candidate.edits[0].span.begin, 1).first->second;
  least = std::min(least, result.remaining);
  const Node edited = source.tree().At(candidate.edits[0].span);
  if (result.remaining < kMostRemaining && syntax::IsExpression(edited))
    NoteUpstream(source, edited, kGainOfProgress * (1.5 - result.remaining), kStepsUpstream);
}

void Evidence::Discount(const Candidate& candidate) {
  by_statement_.erase(candidate.statement.id());
  least_remaining_.erase(candidate.edits[0].span.begin);
}

void Evidence::NoteUpstream(const Source& source, Node replaced, double gain, int steps) {
  const std::vector<Node> names = IdentifiersIn(replaced);
  for (const Node name : steps > 0 ? names : std::vector<Node>()) {
    const double share = gain / std::sqrt(static_cast<double>(names.size()));
    for (const Node value : source.flow().ValuesOf(source.names().Of(name))) {
      double& known = upstream_.try_emplace(value.id(), value.span(), 0).first->second.second;
      if (share <= known) continue;
      known = share;
      NoteUpstream(source, value, share * kShareOfStep, steps - 1);
    }
  }
}

double Evidence::CostOf(const Candidate& candidate) const {
  double gain = 0;
  for (const auto& [_, entry] : upstream_) {
    const auto is_inside = [&](const syntax::Edit& edit) { return entry.first.Covers(edit.span); };
    if (entry.second > gain && std::ranges::any_of(candidate.edits, is_inside)) gain = entry.second;
  }
  return CostOf(candidate.statement) - gain;
}

bool Evidence::IsIdle(Node statement) const {
  constexpr int kSeveral = 6;
  const auto found = by_statement_.find(statement.id());
  return found != by_statement_.end() && found->second.ran >= kSeveral &&
         found->second.touched_bad == 0;
}

double Evidence::CostOf(Node statement) const {
  const auto found = by_statement_.find(statement.id());
  if (found == by_statement_.end()) return 0;
  const Tally& tally = found->second;
  const double cost = kCostOfDoubling * std::log2(1 + tally.tried);
  if (tally.touched_bad == 0)
    return cost +
           std::min(kCostOfIdleEdit * (std::max(tally.ran - 1, 0) + 2 * tally.touched_only_good),
                    kMostCostOfIdleEdits);
  // A few edits say little, so the share starts at a half.
  const double share = (tally.harmless + 1.0) / (tally.touched_bad + 2.0);
  return cost - kGainOfHarmless * (share - 0.5) - kGainOfProgress * (1 - tally.least_remaining);
}

std::vector<size_t> Evidence::Suspects(const Source& source,
                                       const std::vector<Candidate>& candidates) const {
  std::vector<std::pair<double, size_t>> scored;
  for (const Candidate& candidate : candidates) {
    const size_t offset = candidate.edits[0].span.begin;
    const auto progress = least_remaining_.find(offset);
    // A statement that is missing is shown by the one that it would follow, and not by a brace.
    const bool is_inserted = candidate.edits[0].span.size() == 0 &&
                             Contains(candidate.edits[0].replacement.bytes(), "\n");
    scored.emplace_back(
        kWeightOfCost * candidate.cost + CostOf(candidate) +
            kWeightOfProgress * (progress == least_remaining_.end() ? 1 : progress->second),
        is_inserted ? candidate.statement.span().begin : offset);
  }
  std::ranges::stable_sort(scored, {}, &std::pair<double, size_t>::first);
  std::vector<size_t> offsets;
  std::set<int64_t> lines;
  for (const auto& [_, offset] : scored) {
    if (lines.insert(source.sorts().LineOf(offset)).second) offsets.push_back(offset);
  }
  return offsets;
}

}  // namespace heddle::fix
