// Walks the actual recording in order of time. Everything before the first tensor that disagrees
// has agreed, so the module whose own code ran just before it is the first and innermost at fault.

#include "heddle/diff/recordings/first_divergence.h"

#include <fmt/format.h>

#include <set>

#include "heddle/core/error.h"
#include "heddle/core/text.h"
#include "heddle/diff/recordings/forward.h"
#include "heddle/diff/recordings/gradients.h"

namespace heddle::diff {
namespace {

using Kind = Moment::Kind;
using Modules = std::set<std::string>;

constexpr size_t kNamesShown = 3;

Modules UnpairedModules(const Recording& actual, const Recording& expected) {
  Modules unpaired;
  for (const auto& [one, other] : {std::pair{&actual, &expected}, {&expected, &actual}}) {
    for (const Moment& moment : one->moments()) {
      if (moment.kind == Kind::kEnter && other->Find(moment.key) == nullptr)
        unpaired.insert(moment.module);
    }
  }
  return unpaired;
}

void DescribeCoverage(const MomentComparer& comparer, const ForwardJudge& forward,
                      const GradientJudge& gradients, DiffReport& report) {
  const Recording& actual = comparer.actual();
  const Recording& expected = comparer.expected();
  std::string with_gradients;
  if (!comparer.coverage().gradients.empty()) {
    with_gradients = ", with gradients";
  } else if (gradients.has_seen_gradients()) {
    with_gradients = ", with gradients of activations alone";
  }
  report.tried.push_back(fmt::format(
      "{} against {}: {} in {} of modules{}", Count(actual.ranks(), "rank"), expected.ranks(),
      Count(report.trials, "tensor"), Count(std::ssize(report.depths), "call"), with_gradients));
  const auto note = [&](const Modules& modules, std::string_view what) {
    if (modules.empty()) return;
    report.not_tried.push_back(
        fmt::format("{}: {}", what, JoinSome({modules.begin(), modules.end()}, kNamesShown)));
  };
  note(UnpairedModules(actual, expected), "calls that only one side has");
  if (report.passed())
    note(UncomparedGradients(expected, comparer.coverage()),
         "gradients that the actual run has no match for");
  note(comparer.coverage().unjoined, "tensors whose pieces fit no known layout");
  note(forward.excused(),
       "the inside of modules whose outputs agree although what their children see does not");
  for (const auto& [side, recording] : {std::pair{"actual", &actual}, {"expected", &expected}}) {
    if (!recording->cut_short().empty())
      report.not_tried.push_back(
          fmt::format("the rest of the {} run: {}", side, recording->cut_short()));
  }
}

}  // namespace

DiffReport DiffRecordings(const Request& request, Progress& progress) {
  DiffReport report = request.NewReport();
  MomentComparer comparer(request, report, progress);
  ForwardJudge forward(comparer, report);
  GradientJudge gradients(comparer, report);
  const auto end_pass = [&] {
    forward.EndPass();
    gradients.EndPass();
  };
  for (const Moment& moment : comparer.actual().moments()) {
    progress.Status("comparing " + moment.module);
    if (moment.kind == Kind::kReduction) {
      forward.NoteReduction();
      gradients.NoteReduction();
    } else if (comparer.expected().Find(moment.key) == nullptr) {
      continue;
    } else if (moment.kind == Kind::kParameterGradients) {
      end_pass();
      gradients.JudgeParameters(moment);
    } else if (!report.passed()) {
      if (moment.kind == Kind::kExit) forward.Chart(moment);
    } else if (moment.kind == Kind::kGradient) {
      if (!forward.IsExcused(moment)) gradients.JudgeActivation(moment);
    } else if (!forward.IsSkipped(moment)) {
      if (AuthorOf(moment) < 0) end_pass();
      forward.Judge(moment, gradients.has_seen_gradients());
    }
  }
  end_pass();

  if (report.trials == 0)
    throw UsageError("the recordings have no module in common whose tensors can be compared");
  if (report.passed()) {
    if (auto missing = FindMissingGradient(comparer.actual(), comparer.expected()))
      report.findings.push_back(std::move(*missing));
  }
  if (report.passed()) RequireCoverage(comparer.actual(), comparer.expected(), comparer.coverage());
  DescribeCoverage(comparer, forward, gradients, report);
  if (report.passed() && !request.rtol) {
    report.not_tried.push_back(fmt::format(
        "faults under {:.2g}% of a row at the deepest module, which rounding could hide",
        100 * comparer.budget().LimitAfterAll().typical));
  }
  return report;
}

}  // namespace heddle::diff
