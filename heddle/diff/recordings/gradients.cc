#include "heddle/diff/recordings/gradients.h"

#include <algorithm>

#include "heddle/kernels/copy.h"

namespace heddle::diff {
namespace {

// One fault spoils the gradients of many parameters, and a few show its reach.
constexpr size_t kMostFindings = 3;
// A gradient that should be zero, as that of a key's bias, is all rounding. So none is taken to be
// smaller than this share of the largest in its module.
constexpr double kLeastShareOfLargest = 0.5;

}  // namespace

void GradientJudge::JudgeActivation(const Moment& moment) {
  const compare::Distance limit = comparer_.budget().LimitAfterAll();
  MomentResult result = comparer_.Compare(moment, limit, {.factor = factor_});
  if (result.bad && !has_seen_gradients_) result = TryBatchSplits(moment, limit, std::move(result));
  // That of a rank's own loss is 1, whatever share of the whole it is.
  if (moment.tensors.empty() || NumElements(moment.tensors[0].second[0].shape) == 1) return;
  has_seen_gradients_ = true;
  if (!result.bad) {
    comparer_.budget().Accept(result.distance);
    if (result.is_unreduced && unreduced_ == nullptr) unreduced_ = &moment;
  } else if (unreduced_ != nullptr || result.bad->joined.belies_placements) {
    const Moment& first = unreduced_ != nullptr ? *unreduced_ : moment;
    AddMissingReduction(comparer_.blamer().OfGradient(TermsOf(first, limit)));
  } else {
    report_.findings.push_back(comparer_.blamer().OfGradient(*result.bad));
  }
}

// With the batch split, each rank's loss is a mean over fewer samples.
MomentResult GradientJudge::TryBatchSplits(const Moment& moment, const compare::Distance& limit,
                                           MomentResult result) {
  if (result.bad->joined.layout == Joined::Layout::kWhole || result.is_unreduced) return result;
  const int ranks = comparer_.actual().ranks();
  for (int parts = 2; parts <= ranks; ++parts) {
    const auto factor = static_cast<double>(parts);
    if (ranks % parts != 0 || comparer_.Compare(moment, limit, {.factor = factor}).bad) continue;
    factor_ = factor;
    return comparer_.Compare(moment, limit, {.factor = factor_});
  }
  return result;
}

void GradientJudge::JudgeParameters(const Moment& moment) {
  if (!report_.passed() && !has_only_parameter_findings_) return;
  if (report_.findings.size() >= kMostFindings) return;
  has_seen_gradients_ = true;
  double largest = 0;
  for (const auto& [name, pieces] : comparer_.expected().Find(moment.key)->tensors)
    largest = std::max(largest, compare::RootMeanSquare(Cast(pieces[0].Load(), DType::kF32)));
  const compare::Distance limit = comparer_.budget().LimitAfterAll();
  for (const auto& [name, pieces] : moment.tensors) {
    Moment single = moment;
    single.tensors = {{name, pieces}};
    const MomentResult result = comparer_.Compare(
        single, limit, {.floor = kLeastShareOfLargest * largest, .may_be_mean = true});
    if (result.is_unreduced) {
      AddMissingReduction(comparer_.blamer().OfParameterGradient(TermsOf(single, limit)));
    } else if (result.bad) {
      report_.findings.push_back(comparer_.blamer().OfParameterGradient(*result.bad));
    } else {
      continue;
    }
    has_only_parameter_findings_ = true;
    return;
  }
}

void GradientJudge::EndPass() {
  if (report_.passed() && unreduced_ != nullptr) {
    AddMissingReduction(
        comparer_.blamer().OfGradient(TermsOf(*unreduced_, comparer_.budget().LimitAfterAll())));
  }
  unreduced_ = nullptr;
}

Disagreement GradientJudge::TermsOf(const Moment& moment, const compare::Distance& limit) {
  return comparer_.WithTerms(
      {&moment, moment.tensors[0].first, {}, limit, comparer_.budget().accepted().typical},
      moment.kind == Moment::Kind::kGradient ? factor_ : 1);
}

void GradientJudge::AddMissingReduction(Finding finding) {
  finding.cause = Cause::kMissingReduction;
  finding.detail =
      "Each rank has only its own term of that gradient: together they make the expected one. "
      "Likely a missing reduction of gradients.";
  report_.findings.push_back(std::move(finding));
}

}  // namespace heddle::diff
