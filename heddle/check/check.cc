#include "heddle/check/check.h"

#include <fmt/format.h>

#include "heddle/check/checker.h"
#include "heddle/check/run.h"
#include "heddle/check/save.h"
#include "heddle/check/vary.h"

namespace heddle {
namespace check {
namespace {

void NameResult(int number, int results, CheckReport& report) {
  for (Finding& finding : report.findings)
    finding.summary = fmt::format("in result {} of {}, {}", number, results, finding.summary);
  report.tried.push_back(fmt::format("{} of the reference's {} results", number, results));
}

CheckReport CheckOnce(Request request, Progress& progress) {
  RunFiles files = request.Files();
  if (!request.save.empty()) RequireFreshFolder(request.save);
  std::optional<Checker> checker;
  Verdict verdict;
  // A sweep for each of the reference's results, until one fails.
  for (int results = 1; request.worker.result < results && verdict.report.passed();
       ++request.worker.result) {
    checker.emplace(request, progress);
    results = checker->results();
    for (const Path& source : checker->kernel().sources()) files.Reads(source);
    if (!request.save.empty()) files.MakeFolder(request.save);
    const double closest_call = verdict.report.closest_call;
    verdict = checker->Judge();
    verdict.report.closest_call = std::max(verdict.report.closest_call, closest_call);
    if (results > 1) NameResult(request.worker.result + 1, results, verdict.report);
  }
  if (!request.save.empty() && verdict.report.passed()) {
    progress.Notice("Nothing failed, so nothing was saved.");
  } else if (!request.save.empty()) {
    SaveTrial(checker->signature(), request.save, checker->kernel(), checker->device(),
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
