#include "heddle/check/check.h"

#include "heddle/check/saved.h"
#include "heddle/check/subject.h"
#include "heddle/check/vary.h"

namespace heddle {

namespace {

CheckReport CheckOnce(const CheckOptions& options, Progress& progress) {
  check::Subject subject(options, progress);
  if (!options.save.empty()) check::RequireFreshFolder(options.save);
  check::Verdict verdict = subject.Judge();
  if (!options.save.empty() && verdict.report.passed()) {
    progress.Notice("Nothing failed, so nothing was saved.");
  } else if (!options.save.empty()) {
    check::SaveTrial(subject.call(), subject.options(), subject.kernel(), subject.device(),
                     verdict.witnesses[0].trial);
    progress.Notice("The first finding's tensors are saved in " + options.save.string());
  }
  return std::move(verdict.report);
}

}  // namespace

CheckReport Check(const CheckOptions& options, Progress& progress) {
  if (options.vary.empty()) return CheckOnce(options, progress);
  return check::CheckEachSetting(options,
                                 [&](const CheckOptions& one) { return CheckOnce(one, progress); });
}

}  // namespace heddle
