#include "heddle/fix/screen.h"

#include <algorithm>

#include "heddle/check/sweep.h"

namespace heddle::fix {
namespace {

// Many edits make endless loops, so deadlines are short: a candidate is no slower than a plain
// loop. Rates are in units of Operation::Work for each second.
constexpr double kLeastSecondsOnCpu = 0.3;
constexpr double kLeastSecondsOnGpu = 2;
constexpr double kCpuRate = 5e7;
constexpr double kGpuRate = 1e10;

// The trial with no other fault allowed for.
check::Trial Plain(check::Trial trial) {
  trial.assumed.clear();
  trial.buffers = {.guard_pages = trial.buffers.guard_pages};
  return trial;
}

}  // namespace

Screen::Screen(const check::Checker& checker, const harness::WorkerOptions& confined,
               const check::Verdict& verdict)
    : verdict_(verdict),
      signature_(checker.signature()),
      on_gpu_(checker.device().kind() == DeviceKind::kCuda),
      kernel_(*checker.request().kernel, confined, Progress::Silent()),
      runner_(signature_, kernel_, checker.device()) {
  kernel_.Bind(signature_, checker.device());
  sweep_ = check::PlanSweep(signature_, kernel_.abilities(), checker.request(), MeshShape({1}),
                            checker.device())
               .trials;
  for (const check::Reproduction& one : verdict.reproductions)
    failing_trials_.push_back(Plain(one.smallest));
  for (const check::Reproduction& one : verdict.reproductions)
    failing_trials_.push_back(Plain(one.trial));
}

Screen::Result Screen::Try(const Built& built) {
  const auto fails = [&](const check::Trial& trial) { return !Run(trial).passed(); };
  try {
    kernel_.Switch(built.library, built.symbol);
    aborted_ = false;
    if (std::ranges::none_of(failing_trials_, fails)) {
      const auto failed = std::ranges::find_if(sweep_, fails);
      if (failed == sweep_.end()) return Result::kPasses;
      failing_trials_.push_back(*failed);  // What stops one near miss will stop the next.
    }
    return !aborted_ && RemovesASymptom() ? Result::kHelps : Result::kUseless;
  } catch (const UsageError&) {
    return Result::kUseless;  // It does not load.
  }
}

check::TrialResult Screen::Run(const check::Trial& trial) {
  const double work = signature_.operation->Work(trial.problem.sizes);
  kernel_.set_timeout(on_gpu_ ? kLeastSecondsOnGpu + work / kGpuRate
                              : kLeastSecondsOnCpu + work / kCpuRate);
  check::TrialResult result = runner_.Run(trial);
  if (result.aborted) aborted_ = true;
  return result;
}

// With the faults before it allowed for, the last finding's trial must now be right. Of one
// finding, only its own symptom need go: it may have hidden a second.
bool Screen::RemovesASymptom() {
  const check::Reproduction& last = verdict_.reproductions.back();
  for (const check::Trial* trial : {&last.smallest, &last.trial}) {
    const check::TrialResult result = Run(*trial);
    if (result.aborted || Shows(result, last.symptom) ||
        result.unwritten.count > verdict_.report.findings[0].bad.count)
      return false;
    if (result.unwritten.count == result.unwritten.compared && trial == &last.trial) return false;
    if (result.wrong.count > 0 && last.symptom != check::Symptom::kWrong) return false;
  }
  return true;
}

}  // namespace heddle::fix
