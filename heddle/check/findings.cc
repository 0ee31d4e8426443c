#include "heddle/check/findings.h"

#include "heddle/compare/describe.h"

namespace heddle::check {
namespace {

bool IsWrongIndexing(Cause cause) {
  return cause == Cause::kWrongStride || cause == Cause::kWrongOffset ||
         cause == Cause::kTailUnmasked || cause == Cause::kCausalOffByOne ||
         cause == Cause::kSizeBuiltIn;
}

// Whether a finding with that cause and symptom accounts for the symptom `effect`.
bool Explains(Cause cause, Symptom symptom, Symptom effect) {
  if (effect == Symptom::kAborted)
    return IsWrongIndexing(cause) || cause == Cause::kOutOfBoundsRead ||
           cause == Cause::kOutOfBoundsWrite;
  const bool is_of_values = symptom == Symptom::kWrong || symptom == Symptom::kUnwritten;
  return effect == Symptom::kOutOfBounds && is_of_values && IsWrongIndexing(cause);
}

}  // namespace

void Verdict::Add(Finding finding, Reproduction reproduction) {
  report.findings.push_back(std::move(finding));
  reproductions.push_back(std::move(reproduction));
}

void Verdict::DropConsequences() {
  std::vector<Finding>& findings = report.findings;
  for (size_t i = findings.size(); i-- > 0;) {
    bool is_explained = false;
    for (size_t other = 0; other < findings.size(); ++other) {
      if (other != i &&
          Explains(findings[other].cause, reproductions[other].symptom, reproductions[i].symptom))
        is_explained = true;
    }
    if (!is_explained || findings[i].cause == Cause::kHang) continue;
    findings.erase(findings.begin() + i);
    reproductions.erase(reproductions.begin() + i);
  }
}

NamedSizes ListedSizes(const ops::Signature& signature, const ops::Problem& problem) {
  NamedSizes sizes;
  for (const ops::SizeSpec& size : signature.operation->spec().sizes) {
    if (!signature.Follows(size)) sizes.emplace_back(size.name, problem.size(size.name));
  }
  return sizes;
}

Finding FindingOf(const ops::Signature& signature, const Trial& trial, const TrialResult& result,
                  Symptom symptom, const ops::Explanation& explanation) {
  Finding finding{.cause = explanation.cause,
                  .detail = explanation.detail,
                  .shape = ListedSizes(signature, trial.problem),
                  .inputs = trial.Describe(),
                  .output = trial.problem.output().Label()};
  switch (symptom) {
    case Symptom::kWrong:
      finding.bad = result.wrong;
      finding.summary = compare::DescribeWrong(finding.bad);
      break;
    case Symptom::kUnwritten:
      finding.bad = result.unwritten;
      finding.summary = compare::DescribeUnwritten(finding.bad);
      break;
    case Symptom::kAborted:
      finding.bad = result.aborted->region;
      finding.summary =
          explanation.cause == Cause::kHang ? "the kernel hung" : "the kernel crashed";
      break;
    case Symptom::kOutOfBounds:
      finding.bad = result.out_of_bounds->region;
      finding.summary = "the kernel wrote outside its output";
      break;
  }
  const bool is_of_values = symptom == Symptom::kWrong || symptom == Symptom::kUnwritten;
  const bool is_backward = trial.problem.output().access == ops::Access::kGradient;
  if (is_of_values && (trial.problem.output_count > 1 || is_backward)) {
    finding.summary = "in " + finding.output + ", " + finding.summary;
  } else if (is_backward) {
    finding.summary = "with gradients, " + finding.summary;
  }
  if (!trial.assumed.empty()) finding.detail += " The expected values allow for the fault above.";
  return finding;
}

}  // namespace heddle::check
