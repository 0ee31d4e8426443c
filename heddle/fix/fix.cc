#include "heddle/fix/fix.h"

#include <fmt/format.h>

#include <algorithm>

#include "heddle/check/child_kernel.h"
#include "heddle/check/compile.h"
#include "heddle/check/python/python_kernel.h"
#include "heddle/core/confinement.h"
#include "heddle/core/random.h"
#include "heddle/core/run_files.h"
#include "heddle/core/text.h"
#include "heddle/core/thread_pool.h"
#include "heddle/fix/audit.h"
#include "heddle/fix/batch.h"
#include "heddle/fix/patch.h"
#include "heddle/syntax/encoding.h"

namespace heddle {
namespace {

using check::Symptom;
using check::Trial;
using check::Verdict;
using check::Witness;

constexpr int kMostFaults = 3;
constexpr int kMostPartialRepairs = 4;  // Looked into at each step.
constexpr size_t kLargestKernel = 1 << 20;
constexpr size_t kSuspectLines = 5;
constexpr size_t kMostRejections = 3;

// The trial with no other fault allowed for.
Trial Plain(Trial trial) {
  trial.assumed.clear();
  trial.surroundings = {.tight = trial.surroundings.tight};
  return trial;
}

// Runs candidates cheaply, in one worker, to find those that deserve a full check.
class Screen {
 public:
  Screen(const check::Subject& subject, CheckOptions confined, const Verdict& verdict,
         Progress& progress)
      : verdict_(verdict),
        options_(std::move(confined)),
        kernel_(subject.call(), options_,
                BuildKernel(subject.call(), options_, subject.device(), progress).library,
                subject.device(), Progress::Silent()),
        bench_(subject.call(), kernel_, subject.device()),
        call_(subject.call()),
        on_gpu_(subject.device().kind() == DeviceKind::kCuda),
        sweep_(PlanSweep(call_, options_, MeshShape({1}), subject.device()).trials) {
    for (const Witness& witness : verdict.witnesses) hurdles_.push_back(Plain(witness.smallest));
    for (const Witness& witness : verdict.witnesses) hurdles_.push_back(Plain(witness.trial));
  }

  enum class Result : uint8_t { kUseless, kHelps, kPasses };

  Result Try(const fix::Built& built) {
    try {
      kernel_.Switch(built.library, built.symbol);
      aborted_ = false;
      if (std::all_of(hurdles_.begin(), hurdles_.end(),
                      [&](const Trial& trial) { return Passes(trial); })) {
        const auto failed = std::find_if(sweep_.begin(), sweep_.end(),
                                         [&](const Trial& trial) { return !Passes(trial); });
        if (failed == sweep_.end()) return Result::kPasses;
        hurdles_.push_back(*failed);  // What stops one near miss will stop the next.
      }
      return !aborted_ && RemovesASymptom() ? Result::kHelps : Result::kUseless;
    } catch (const UsageError&) {
      return Result::kUseless;  // It does not load.
    }
  }

 private:
  check::TrialResult Run(const Trial& trial) {
    // Many edits make endless loops, and a candidate is no slower than a plain loop.
    const double work = call_.operation->Work(trial.problem.sizes);
    options_.timeout = on_gpu_ ? 2 + work / 1e10 : 0.3 + work / 5e7;
    check::TrialResult result = bench_.Run(trial);
    aborted_ |= result.aborted.has_value();
    return result;
  }

  bool Passes(const Trial& trial) { return Run(trial).passed(); }

  // With the faults before it allowed for, the last finding's trial must now be right. Of one
  // finding, only its own symptom need go: it may have hidden a second.
  bool RemovesASymptom() {
    const Witness& last = verdict_.witnesses.back();
    for (const Trial* trial : {&last.smallest, &last.trial}) {
      const check::TrialResult result = Run(*trial);
      if (result.aborted || Shows(result, last.symptom) ||
          result.unwritten.count > verdict_.report.findings[0].bad.count)
        return false;
      if (result.unwritten.count == result.unwritten.compared && trial == &last.trial) return false;
      if (result.wrong.count > 0 && last.symptom != Symptom::kWrong) return false;
    }
    return true;
  }

  const Verdict& verdict_;
  CheckOptions options_;
  check::ChildKernel kernel_;
  check::Bench bench_;
  const check::Call& call_;
  bool on_gpu_;
  std::vector<Trial> sweep_;
  std::vector<Trial> hurdles_;
  bool aborted_ = false;
};

class Search {
 public:
  Search(const FixOptions& options, const check::Subject& subject, const std::string& original,
         const Confinement& confinement, Progress& progress, FixReport& report)
      : subject_(subject),
        confined_(subject.options()),
        audit_(subject, original),
        progress_(progress),
        report_(report),
        deadline_(Deadline::After(options.budget)) {
    confined_.confinement = &confinement;
  }

  // A text that passes a full check, if a few edits of `text` give one.
  std::optional<std::string> Repair(const std::string& text, const Verdict& verdict, int depth) {
    const std::vector<fix::Candidate> candidates =
        fix::RankCandidates(text, subject_.call(), verdict);
    if (depth == 0) NoteSuspects(text, candidates);
    Screen screen(subject_, confined_, verdict, progress_);
    int partial_repairs = 0;
    // Batches grow: the repair is most often among the first few.
    for (size_t begin = 0, size = 6 * std::min(PoolThreads(), 8); begin < candidates.size();
         begin += size, size = std::min<size_t>(2 * size, 48 * PoolThreads())) {
      if (deadline_.expired()) break;
      progress_.Status(fmt::format("trying edits {} and up, of {}", begin + 1, candidates.size()));
      const ScratchFolder folder;
      std::vector<const fix::Candidate*> helpful;
      for (const fix::Built& built : BuildCandidates(
               subject_, text,
               std::span(candidates).subspan(begin, std::min(size, candidates.size() - begin)),
               folder.path())) {
        if (deadline_.expired()) break;
        ++report_.candidates;
        const Screen::Result result = screen.Try(built);
        if (result == Screen::Result::kHelps) helpful.push_back(built.candidate);
        if (result == Screen::Result::kPasses && CheckAfresh(built.candidate->text).report.passed())
          return built.candidate->text;
      }
      for (const fix::Candidate* candidate : helpful) {
        if (depth + 1 == kMostFaults || partial_repairs++ >= kMostPartialRepairs ||
            deadline_.expired())
          break;
        const Verdict rest = CheckAfresh(candidate->text);
        if (rest.report.passed()) return candidate->text;
        if (!IsProgress(verdict.report, rest.report)) continue;
        progress_.Detail(fmt::format("an edit of line {} removes one fault", candidate->line));
        if (auto whole = Repair(candidate->text, rest, depth + 1)) {
          // The later edits may have made this one needless.
          const std::optional<std::string> lean = fix::Revert(text, candidate->text, *whole);
          return lean && CheckAfresh(*lean).report.passed() ? lean : whole;
        }
      }
    }
    return std::nullopt;
  }

 private:
  // A fault has gone, and what is left has a name and was there before, or was hidden by it.
  static bool IsProgress(const CheckReport& before, const CheckReport& after) {
    const auto has = [](const CheckReport& report, const std::string& cause) {
      return std::any_of(report.findings.begin(), report.findings.end(),
                         [&](const Finding& finding) { return finding.cause == cause; });
    };
    if (has(after, before.findings.back().cause) || has(after, "unknown") || has(after, "crash") ||
        after.findings.empty())
      return false;
    return before.findings.size() == 1
               ? after.findings.size() == 1
               : std::all_of(after.findings.begin(), after.findings.end(),
                             [&](const Finding& finding) { return has(before, finding.cause); });
  }

  // As the user would compile it, and with a seed, and so random shapes, that the search never saw.
  Verdict CheckAfresh(const std::string& text) {
    progress_.Status("checking a repair in full");
    const ScratchFolder folder;
    CheckOptions options =
        fix::OptionsForCopy(confined_, folder / subject_.options().kernel.filename());
    WriteFile(options.kernel, text);
    options.seed = RandomWord(options.seed, ++full_checks_) >> 1;
    try {
      check::Subject patched(options, Progress::Silent());
      Verdict verdict = patched.Judge();
      if (!verdict.report.passed() || IsHarmless(patched, text)) return verdict;
    } catch (const UsageError& error) {
      progress_.Detail(error.what());
    }
    return {.report = {.findings = {{.cause = "crash"}}}};
  }

  bool IsHarmless(const check::Subject& patched, const std::string& text) {
    progress_.Status("looking for harm in a repair");
    const std::string objection = audit_.Objection(patched, text);
    if (objection.empty()) {
      report_.tried = audit_.tried();
      report_.not_tried = audit_.not_tried();
    } else if (report_.rejected.size() < kMostRejections &&
               std::count(report_.rejected.begin(), report_.rejected.end(), objection) == 0) {
      report_.rejected.push_back(objection);
    }
    return objection.empty();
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

  const check::Subject& subject_;
  CheckOptions confined_;  // For whatever runs a candidate.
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
  RunFiles files = FilesOf(options.check);
  if (!WritesSourceItself(options)) files.Writes(options.output, OutputKind::kResult);
  if (options.in_place) RequireWritable(options.check.kernel);
  return files;
}

FixReport Fix(const FixOptions& options, Progress& progress) {
  const double start = Now();
  const Path& kernel = options.check.kernel;
  if (check::IsPythonFunction(kernel))
    throw UsageError("fix mends C, C++ and CUDA sources, and not Python");
  if (kernel.empty() || check::IsSharedLibrary(kernel))
    throw UsageError("fix needs the kernel's source");
  RunFiles files = FilesOf(options);
  const std::string file = ReadFile(kernel, kLargestKernel);
  const syntax::Encoding encoding(file);

  // Before CUDA starts, since it forks.
  const Confinement confinement(options.confinement,
                                std::filesystem::absolute(kernel).parent_path(), 1);
  if (!confinement.notice().empty()) progress.Notice(confinement.notice());
  check::Subject subject(options.check, progress);
  for (const Path& source : subject.sources()) files.Reads(source);
  const Verdict verdict = subject.Judge();
  FixReport report{.before = verdict.report};
  std::optional<std::string> repaired = encoding.Decode(file);
  if (!verdict.report.passed())
    repaired = Search(options, subject, *repaired, confinement, progress, report)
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
