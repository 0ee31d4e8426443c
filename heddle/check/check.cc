#include "heddle/check/check.h"

#include "heddle/check/checker.h"
#include "heddle/check/run.h"
#include "heddle/check/save.h"
#include "heddle/check/vary.h"

namespace heddle {
namespace check {
namespace {

CheckReport CheckOnce(const Request& request, Progress& progress) {
  RunFiles files = request.Files();
  if (!request.save.empty()) RequireFreshFolder(request.save);
  Checker checker(request, progress);
  for (const Path& source : checker.kernel().sources()) files.Reads(source);
  if (!request.save.empty()) files.MakeFolder(request.save);
  Verdict verdict = checker.Judge();
  if (request.time && verdict.report.passed()) checker.Time(verdict);
  if (!request.save.empty() && verdict.report.passed()) {
    progress.Notice("Nothing failed, so nothing was saved.");
  } else if (!request.save.empty()) {
    SaveTrial(*verdict.signature, request.save, checker.kernel(), checker.device(),
              verdict.reproductions[0].trial);
    progress.Notice("The first finding's tensors are saved in " + request.save.string());
  }
  return std::move(verdict.report);
}

}  // namespace

CheckReport Run(const Request& request, Progress& progress) {
  if (request.combinations.empty()) return CheckOnce(request, progress);
  return CheckEachSetting(request, [&](const Request& one) { return CheckOnce(one, progress); });
}

}  // namespace check

CheckReport Check(const CheckOptions& options, Progress& progress) {
  return check::Run(check::Request(options), progress);
}

}  // namespace heddle
