#include "heddle/fix/fix.h"

#include <fmt/format.h>

#include <algorithm>

#include "heddle/core/confinement.h"
#include "heddle/core/random.h"
#include "heddle/core/run_files.h"
#include "heddle/core/text.h"
#include "heddle/core/thread_pool.h"
#include "heddle/fix/audit.h"
#include "heddle/fix/batch.h"
#include "heddle/fix/patch.h"
#include "heddle/fix/screen.h"
#include "heddle/syntax/encoding.h"

namespace heddle {
namespace {

// Each further fault multiplies the search, and so does each partial repair that is followed up.
constexpr int kMostFaults = 3;
constexpr int kMostPartialRepairs = 4;
// The repair is most often among the first few candidates, so batches start small and double. Their
// sizes are for each thread; beyond kMostThreadsAtFirst the first one would no longer be small.
constexpr int kFirstBatch = 6;
constexpr int kLargestBatch = 48;
constexpr int kMostThreadsAtFirst = 8;
// Each candidate holds a copy of the source.
constexpr size_t kLargestKernel = 1 << 20;
// What a report shows.
constexpr size_t kSuspectLines = 5;
constexpr size_t kMostRejections = 3;

class Search {
 public:
  Search(const FixOptions& options, const check::Checker& checker, const std::string& original,
         const Confinement& confinement, Progress& progress, FixReport& report)
      : checker_(checker),
        confined_(checker.request()),
        audit_(checker, original),
        progress_(progress),
        report_(report),
        deadline_(Deadline::After(options.budget)) {
    confined_.worker.confinement = &confinement;
  }

  // A text that passes a full check, if a few edits of `text` give one.
  std::optional<std::string> Repair(const std::string& text, const check::Verdict& verdict,
                                    int depth) {
    const std::vector<fix::Candidate> candidates =
        fix::RankCandidates(text, checker_.signature(), verdict);
    if (depth == 0) NoteSuspects(text, candidates);
    fix::Screen screen(checker_, confined_.worker, verdict);
    int partial_repairs = 0;
    for (size_t begin = 0, size = kFirstBatch * std::min(PoolThreads(), kMostThreadsAtFirst);
         begin < candidates.size();
         begin += size, size = std::min<size_t>(2 * size, kLargestBatch * PoolThreads())) {
      if (deadline_.expired()) break;
      progress_.Status(fmt::format("trying edits {} and up, of {}", begin + 1, candidates.size()));
      const ScratchFolder folder;
      std::vector<const fix::Candidate*> helpful;
      for (const fix::Built& built : BuildCandidates(
               checker_, text,
               std::span(candidates).subspan(begin, std::min(size, candidates.size() - begin)),
               folder.path())) {
        if (deadline_.expired()) break;
        ++report_.candidates;
        const fix::Screen::Result result = screen.Try(built);
        if (result == fix::Screen::Result::kHelps) helpful.push_back(built.candidate);
        if (result == fix::Screen::Result::kPasses && IsRepair(built.candidate->text))
          return built.candidate->text;
      }
      for (const fix::Candidate* candidate : helpful) {
        if (depth + 1 == kMostFaults || partial_repairs++ >= kMostPartialRepairs ||
            deadline_.expired())
          break;
        const std::optional<check::Verdict> rest = CheckAfresh(candidate->text);
        if (!rest) continue;
        if (rest->report.passed()) return candidate->text;
        if (!IsProgress(verdict.report, rest->report)) continue;
        progress_.Detail(fmt::format("an edit of line {} removes one fault", candidate->line));
        if (auto whole = Repair(candidate->text, *rest, depth + 1)) {
          // The later edits may have made this one needless.
          const std::optional<std::string> lean = fix::Revert(text, candidate->text, *whole);
          return lean && IsRepair(*lean) ? lean : whole;
        }
      }
    }
    return std::nullopt;
  }

 private:
  // A fault has gone, and what is left has a name and was there before, or was hidden by it.
  static bool IsProgress(const CheckReport& before, const CheckReport& after) {
    const auto has = [](const CheckReport& report, Cause cause) {
      return std::any_of(report.findings.begin(), report.findings.end(),
                         [&](const Finding& finding) { return finding.cause == cause; });
    };
    if (has(after, before.findings.back().cause) || has(after, Cause::kUnknown) ||
        has(after, Cause::kCrash) || after.findings.empty())
      return false;
    return before.findings.size() == 1
               ? after.findings.size() == 1
               : std::all_of(after.findings.begin(), after.findings.end(),
                             [&](const Finding& finding) { return has(before, finding.cause); });
  }

  bool IsRepair(const std::string& text) {
    const std::optional<check::Verdict> verdict = CheckAfresh(text);
    return verdict && verdict->report.passed();
  }

  // As the user would compile it, and with a seed, and so random shapes, that the search never saw.
  // Nothing if it cannot be checked, or passes and does harm.
  std::optional<check::Verdict> CheckAfresh(const std::string& text) {
    progress_.Status("checking a repair in full");
    const ScratchFolder folder;
    check::Request request = confined_;
    request.kernel = fix::CopyAt(*request.kernel, folder / request.kernel->path.filename());
    WriteFile(request.kernel->path, text);
    request.seed = RandomWord(request.seed, ++full_checks_) >> 1;
    try {
      check::Checker patched(request, Progress::Silent());
      check::Verdict verdict = patched.Judge();
      if (!verdict.report.passed() || IsHarmless(patched, text)) return verdict;
    } catch (const UsageError& error) {
      progress_.Detail(error.what());
    }
    return std::nullopt;
  }

  bool IsHarmless(const check::Checker& patched, const std::string& text) {
    progress_.Status("looking for harm in a repair");
    const std::string reason = audit_.WhyRejected(patched, text);
    if (reason.empty()) {
      report_.tried = audit_.tried();
      report_.not_tried = audit_.not_tried();
    } else if (report_.rejected.size() < kMostRejections &&
               std::count(report_.rejected.begin(), report_.rejected.end(), reason) == 0) {
      report_.rejected.push_back(reason);
    }
    return reason.empty();
  }

  void NoteSuspects(const std::string& text, const std::vector<fix::Candidate>& candidates) const {
    const std::vector<std::string_view> lines = Split(text, "\n");
    for (const fix::Candidate& candidate : candidates) {
      const auto same = [&](const FixReport::Line& line) { return line.number == candidate.line; };
      if (report_.suspects.size() == kSuspectLines) break;
      if (std::none_of(report_.suspects.begin(), report_.suspects.end(), same))
        report_.suspects.push_back({candidate.line, std::string(Trim(lines[candidate.line - 1]))});
    }
  }

  const check::Checker& checker_;
  check::Request confined_;  // For whatever runs a candidate.
  fix::Audit audit_;
  Progress& progress_;
  FixReport& report_;
  Deadline deadline_;
  uint64_t full_checks_ = 0;
};

bool WritesSourceItself(const FixOptions& options) {
  return options.in_place && !options.output.empty() &&
         RealPath(options.output) == RealPath(options.check.kernel);
}

}  // namespace

RunFiles FilesOf(const FixOptions& options) {
  RunFiles files = check::Request(options.check).Files();
  if (!WritesSourceItself(options)) files.Writes(options.output, OutputKind::kResult);
  if (options.in_place) RequireWritable(options.check.kernel);
  return files;
}

FixReport Fix(const FixOptions& options, Progress& progress) {
  const double start = Now();
  const Path& kernel = options.check.kernel;
  const check::Request request(options.check);
  if (request.kernel && request.kernel->kind == harness::KernelFile::Kind::kPython)
    throw UsageError("fix mends C, C++ and CUDA sources, and not Python");
  if (!request.kernel || request.kernel->kind != harness::KernelFile::Kind::kSource)
    throw UsageError("fix needs the kernel's source");
  RunFiles files = FilesOf(options);
  const std::string file = ReadFile(kernel, kLargestKernel);
  const syntax::Encoding encoding(file);

  // Before CUDA starts, since it forks.
  const Confinement confinement(options.confinement,
                                std::filesystem::absolute(kernel).parent_path(), 1);
  if (!confinement.notice().empty()) progress.Notice(confinement.notice());
  check::Checker checker(request, progress);
  for (const Path& source : checker.kernel().sources()) files.Reads(source);
  const check::Verdict verdict = checker.Judge();
  FixReport report{.before = verdict.report};
  std::optional<std::string> repaired = encoding.Decode(file);
  if (!verdict.report.passed())
    repaired = Search(options, checker, *repaired, confinement, progress, report)
                   .Repair(*repaired, verdict, 0);
  if (repaired) {
    const std::string result = encoding.Encode(*repaired);
    report.fixed = true;
    report.suspects.clear();
    report.patch = fix::UnifiedDiff(kernel, file, result);
    if (!options.output.empty() && !WritesSourceItself(options))
      files.Write(options.output, result);
    if (options.in_place && ReadFile(kernel) != file)
      throw UsageError(kernel.string() + " changed during the search, so it was left alone");
    if (options.in_place && result != file) WriteFileAtomically(kernel, result);
  }
  report.seconds = Now() - start;
  return report;
}

}  // namespace heddle
