#include "heddle/diff/recordings/gradients.h"

#include <algorithm>
#include <cmath>

#include "heddle/kernels/copy.h"
#include "heddle/kernels/elementwise.h"

namespace heddle::diff {
namespace {

using compare::Dot;

// Two losses weigh their samples alike if their factors differ by less than this and rounding.
constexpr double kSlackOfFactors = 0x1p-10;

double RootMeanSquareOf(const Pieces& pieces) {
  double squares = 0;
  double count = 0;
  for (const Piece& piece : pieces) {
    const Tensor value = piece.Load();
    squares += Dot(value, value);
    count += static_cast<double>(value.numel());
  }
  return std::sqrt(squares / count);
}

// Whether the only difference is that a few scattered elements are zero in one run alone. Those are
// inputs of a ReLU that rounding has put on the other side of zero.
bool DiffersAtKinks(Joined joined, const compare::Distance& limit) {
  constexpr double kMostShare = 0.01;
  constexpr int64_t kFewestInRowForEach = 8;
  double kinks = 0;
  for (compare::Part& part : joined.parts) {
    std::vector<double> own = ToValues(part.value);
    const std::vector<double> wanted =
        ToValues(joined.expected.Slice(part.offset, part.value.shape()));
    const int64_t width = part.value.ndim() > 0 ? part.value.size(-1) : 1;
    int64_t in_row = 0;
    for (int64_t i = 0; i < std::ssize(own); ++i) {
      if (i % width == 0) in_row = 0;
      if ((own[i] == 0) == (wanted[i] == 0)) continue;
      if (++in_row * kFewestInRowForEach > width) return false;
      own[i] = wanted[i];
      ++kinks;
    }
    part.value = FromValues(LogicalGpu::Host(), part.value.shape(), part.value.dtype(), own);
  }
  return kinks > 0 && kinks <= kMostShare * static_cast<double>(joined.expected.numel()) &&
         IsWithin(compare::Measure(joined.parts, joined.expected), limit);
}

}  // namespace

void GradientJudge::BeginStep() {
  factors_.clear();
  unreduced_ = nullptr;
  is_first_of_pass_ = true;
}

void GradientJudge::Judge(const Moment& moment) {
  // That of a rank's own loss is 1, whatever share of the whole it is.
  if (moment.tensors.empty() || NumElements(moment.tensors[0].second[0].shape) == 1) return;
  has_seen_gradients_ = true;
  const bool is_first = std::exchange(is_first_of_pass_, false);
  if (UnevenWeights()) return;
  const compare::Distance limit = comparer_.budget().LimitAfterAll();
  MomentResult result = comparer_.Compare(moment, limit, {.factor = factor_});
  if (is_first && !result.bad) factors_.push_back(factor_);
  if (is_first && result.bad && FitFactors(moment, result.limit)) {
    if (UnevenWeights()) return;
    result = comparer_.Compare(moment, limit, {.factor = factor_});
  }
  if (!result.bad || (!is_first && DiffersAtKinks(result.bad->joined, result.limit))) {
    comparer_.budget().Accept(result.distance);
    const bool can_tell = comparer_.actual().logs().facts.contains("reductions");
    if (result.is_unreduced && unreduced_ == nullptr && can_tell) unreduced_ = &moment;
  } else if (unreduced_ != nullptr || result.bad->joined.belies_placements) {
    Report(TermsOf(unreduced_ != nullptr ? *unreduced_ : moment, limit), /*is_unreduced=*/true);
  } else {
    Report(*result.bad, /*is_unreduced=*/false);
  }
}

bool GradientJudge::FitFactors(const Moment& moment, const compare::Distance& limit) {
  const Pieces& pieces = moment.tensors[0].second;
  const Pieces& wanted = *Named(comparer_.expected().Find(moment.key)->tensors, "gradient");
  const double rough = RootMeanSquareOf(pieces) / RootMeanSquareOf(wanted);
  if (!std::isfinite(rough) || rough == 0) return false;
  Joined joined = comparer_.joiner().Join(pieces, wanted,
                                          {.limit = limit, .factor = rough, .may_be_terms = false});
  std::vector<double> factors;
  for (compare::Part& part : joined.parts) {
    const Tensor other = joined.expected.Slice(part.offset, part.value.shape());
    const double factor = Dot(part.value, other) / Dot(other, other);
    if (!(factor > 0)) continue;
    factors.push_back(factor * rough);
    part.value = part.value * (1 / factor);
  }
  if (factors.empty() || !IsWithin(compare::Measure(joined.parts, joined.expected), limit))
    return false;
  // With no step to show that it was undone, only a mean over fewer samples may scale it.
  const double count = std::round(factors[0]);
  const bool is_split = joined.layout != Joined::Layout::kWhole && count >= 1 &&
                        pieces.size() % static_cast<size_t>(std::min(count, 1e9)) == 0;
  if (!comparer_.has_steps()) factor_ = is_split ? count : factor_;
  if (!comparer_.has_steps()) return is_split;
  factors_.insert(factors_.end(), factors.begin(), factors.end());
  // Counts of ranks and micro-batches give whole numbers, which a fit only comes near to.
  const bool is_whole = std::abs(factors[0] - count) < comparer_.budget().rounding() * count;
  factor_ = is_whole ? count : factors[0];
  return true;
}

std::optional<std::pair<double, double>> GradientJudge::UnevenWeights() const {
  if (factors_.empty()) return std::nullopt;
  const auto [least, most] = std::ranges::minmax(factors_);
  const double slack = kSlackOfFactors + comparer_.budget().LimitAfterAll().typical;
  return most / least - 1 > slack ? std::optional(std::pair(least, most)) : std::nullopt;
}

void GradientJudge::EndPass() {
  if (report_.passed() && unreduced_ != nullptr)
    Report(TermsOf(*unreduced_, comparer_.budget().LimitAfterAll()), /*is_unreduced=*/true);
  unreduced_ = nullptr;
  is_first_of_pass_ = true;
}

Disagreement GradientJudge::TermsOf(const Moment& moment, const compare::Distance& limit) {
  return comparer_.WithTerms(
      {&moment, moment.tensors[0].first, {}, limit, comparer_.budget().accepted().typical},
      factor_);
}

void GradientJudge::Report(const Disagreement& found, bool is_unreduced) {
  Finding finding = comparer_.blamer().OfGradient(found);
  if (is_unreduced) BlameMissingReduction(finding);
  const Use& use = found.moment->uses[0];
  const Moment* entry = comparer_.actual().FindCall(Moment::Kind::kEnter, use.module, use.call);
  is_about_input_ = use.is_input && entry != nullptr && entry->caller < 0;
  const auto is_models_result = [&](const Use& one) {
    const Moment* call = comparer_.actual().FindCall(Moment::Kind::kEnter, one.module, one.call);
    return !one.is_input && call != nullptr && call->caller < 0;
  };
  if (!is_unreduced && std::ranges::any_of(found.moment->uses, is_models_result)) {
    finding.quantity = "loss";
    finding.summary = "the backward pass first goes wrong in the loss" +
                      finding.summary.substr(finding.summary.find(", at "));
    finding.detail += " That is the model's result, which agrees; look at the loss and its labels.";
  }
  report_.findings.push_back(std::move(finding));
}

}  // namespace heddle::diff
