#include "heddle/check/check.h"

#include <fmt/format.h>

#include "heddle/check/python/python_kernel.h"
#include "heddle/check/saved.h"
#include "heddle/check/subject.h"
#include "heddle/check/vary.h"
#include "heddle/core/run_files.h"

namespace heddle {

namespace {

void NameResult(int number, int results, CheckReport& report) {
  for (Finding& finding : report.findings)
    finding.summary = fmt::format("in result {} of {}, {}", number, results, finding.summary);
  report.tried.push_back(fmt::format("{} of the reference's {} results", number, results));
}

CheckReport CheckOnce(CheckOptions options, Progress& progress) {
  RunFiles files = FilesOf(options);
  if (!options.save.empty()) check::RequireFreshFolder(options.save);
  std::optional<check::Subject> subject;
  check::Verdict verdict;
  // A sweep for each of the reference's results, until one fails.
  for (int results = 1; options.result < results && verdict.report.passed(); ++options.result) {
    subject.emplace(options, progress);
    results = subject->results();
    for (const Path& source : subject->sources()) files.Reads(source);
    if (!options.save.empty()) files.MakeFolder(options.save);
    const double closest_call = verdict.report.closest_call;
    verdict = subject->Judge();
    verdict.report.closest_call = std::max(verdict.report.closest_call, closest_call);
    if (results > 1) NameResult(options.result + 1, results, verdict.report);
  }
  if (!options.save.empty() && verdict.report.passed()) {
    progress.Notice("Nothing failed, so nothing was saved.");
  } else if (!options.save.empty()) {
    check::SaveTrial(subject->call(), subject->options(), subject->kernel(), subject->device(),
                     verdict.witnesses[0].trial);
    progress.Notice("The first finding's tensors are saved in " + options.save.string());
  }
  return std::move(verdict.report);
}

}  // namespace

RunFiles FilesOf(const CheckOptions& options) {
  RunFiles files;
  files.Reads(check::FileOf(options.kernel));
  files.Reads(check::FileOf(options.reference));
  files.Reads(options.inputs);
  for (const Path& source : options.extra_sources) files.Reads(source);
  files.ReadsNamedIn(options.compiler_flags);
  files.Writes(options.save, OutputKind::kFolder);
  return files;
}

CheckReport Check(const CheckOptions& options, Progress& progress) {
  if (options.vary.empty()) return CheckOnce(options, progress);
  return check::CheckEachSetting(options,
                                 [&](const CheckOptions& one) { return CheckOnce(one, progress); });
}

}  // namespace heddle
