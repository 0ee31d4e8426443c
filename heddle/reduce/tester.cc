#include "heddle/reduce/tester.h"

#include <fmt/format.h>

#include <cmath>
#include <future>

#include "heddle/core/error.h"
#include "heddle/core/files.h"
#include "heddle/core/text.h"

namespace heddle::reduce {
namespace {

using syntax::Node;

// The original is run this often, if that takes no longer than this.
constexpr int kCalibrationRuns = 10;
constexpr double kCalibrationSeconds = 2;
constexpr int kMostAttempts = 12;
// A result is run as often as the original, but at least twice and then no longer than this.
constexpr double kSteadinessSeconds = 0.5;

// Adds the time until it is destroyed to a total.
class Stopwatch {
 public:
  explicit Stopwatch(double& total) : total_(total) {}
  Stopwatch(const Stopwatch&) = delete;
  Stopwatch& operator=(const Stopwatch&) = delete;
  ~Stopwatch() { total_ += seconds(); }
  double seconds() const { return Now() - start_; }

 private:
  double& total_;
  double start_ = Now();
};

// The modules that a script imports from outside its own folder, and those that its neighbours do.
void CollectImports(const syntax::Tree& tree, const Path& folder, std::set<std::string>& seen,
                    std::vector<std::string>& modules) {
  for (const Node node : tree.nodes()) {
    const Node owner = node.parent().Is("aliased_import") ? node.parent().parent() : node.parent();
    if (!node.Is("dotted_name") || !(owner.Is("import_statement") || node.field() == "module_name"))
      continue;
    const std::string name(node.text());
    if (!seen.insert(name).second) continue;
    const Path local = folder / node.first().text();
    std::error_code ignored;
    if (std::filesystem::is_regular_file(local.string() + ".py", ignored)) {
      CollectImports(syntax::Tree(ReadFile(local.string() + ".py"), syntax::Language::kPython),
                     folder, seen, modules);
    } else if (!std::filesystem::exists(local / "__init__.py", ignored)) {
      modules.push_back(name);
    }
  }
}

}  // namespace

Tester::Tester(const ReduceOptions& options, const syntax::Encoding& encoding, Runner& runner,
               bool python, Progress& progress)
    : options_(options),
      encoding_(encoding),
      runner_(runner),
      progress_(progress),
      failure_(options, python),
      can_trace_(runner.runs_python() && !options.hang) {}

// Deleting a loop's step makes a hang, and with a fixed limit those would take most of the time.
double Tester::TimeoutFor(double usual_seconds) const {
  return options_.hang ? options_.timeout
                       : std::min(options_.timeout, 0.25 + (3 + options_.jobs) * usual_seconds);
}

// Generous, so that a busy machine does not cost a sound result.
double Tester::ConfirmTimeout() const { return TimeoutFor(2 + 2 * fresh_seconds_); }

std::optional<syntax::Text> Tester::Calibrate(const Program& original) {
  const Stopwatch waiting(seconds_waited_);
  progress_.Status("running the original");
  const std::string file = encoding_.Encode(original.text().bytes());
  CommandResult run;
  int runs = 0;
  while (true) {
    run = RunOriginal(file);
    ++runs;
    const std::string reason = failure_.WhyNotDescribed(original.text(), run);
    if (reason.empty()) break;
    if (runs < kCalibrationRuns && waiting.seconds() < 2 * kCalibrationSeconds) continue;
    RequireNoDenial(run, /*reproduced=*/false);
    verdict_ = fmt::format(
        "{} does not fail as described in {}: {}.\nIt ran in a scratch copy of its folder, and {}",
        OneLine(options_.source.string()), Count(runs, "run"), reason,
        Trim(run.output).empty() ? "printed nothing." : "printed:\n" + LastLines(run.output, 40));
    return std::nullopt;
  }
  RequireNoDenial(run, /*reproduced=*/true);
  if (!ControlPasses(0, file, &verdict_)) return std::nullopt;
  runner_.confinement().NoteWrites();
  runner_.CalibrateOutputCap();
  const Program marked(failure_.Learn(original, run), original.tree.language());
  verdict_ = failure_.description();
  if (!runner_.runs_python()) RequireCandidateMatters();
  if (runner_.runs_python() && options_.fork_server) TryForking(marked);
  runner_.confinement().RestrictToNotedWrites();
  MeasureFlakiness(marked, runs, 1);
  return marked.text();
}

CommandResult Tester::RunOriginal(const std::string& file) {
  Confinement& confinement = runner_.confinement();
  while (true) {
    const double start = Now();
    CommandResult run = runner_.RunFresh(0, file, options_.timeout);
    fresh_seconds_ = Now() - start;
    confinement.NoteWrites();
    const std::optional<std::string> denial = confinement.FindDenial(run.output);
    if (!denial || !confinement.AllowDeniedWrite(*denial)) return run;
  }
}

// A refused write may hide the user's failure, or pass for it.
void Tester::RequireNoDenial(const CommandResult& run, bool reproduced) const {
  const std::optional<std::string> denial = runner_.confinement().FindDenial(run.output);
  if (!denial) return;
  // The program went on after it, or it is the very failure that the user has described.
  if (reproduced && (!Trim(run.output).ends_with(*denial) ||
                     runner_.confinement().FindDenial(options_.err_msg + options_.err_regex)))
    return;
  throw UsageError(fmt::format(
      "{} needs a write that heddle cannot send to a copy on this system:\n  {}\nIf nothing there "
      "is of value, allow it with --writable PATH. Mutated code may then delete what is in it.",
      options_.source.string(), OneLine(*denial)));
}

// No failure of the candidate's own outlasts the whole of its text.
void Tester::RequireCandidateMatters() {
  const CommandResult run = runner_.RunFresh(0, "", ConfirmTimeout());
  if (!failure_.ShowsWithoutCandidate(run)) return;
  throw UsageError(fmt::format(
      "the failure also shows when {0} is empty, so {1} does not read the candidate, or does not "
      "tell this failure from others. The candidate is the file {2} in the folder where it runs; "
      "an absolute path leads to the original.",
      options_.source.string(), options_.test.empty() ? "the command" : "the test",
      options_.source.filename().string()));
}

void Tester::TryForking(const Program& original) {
  std::set<std::string> seen;
  std::vector<std::string> modules;
  CollectImports(original.tree, std::filesystem::absolute(options_.source).parent_path(), seen,
                 modules);
  progress_.Status("starting the fork server");
  try {
    runner_.StartForking(modules, progress_);
  } catch (const InterruptedError&) {
    throw;
  } catch (const Error& error) {
    progress_.Notice(fmt::format("Falling back to --backend subproc: {}", error.what()));
    can_trace_ = false;
  }
}

void Tester::MeasureFlakiness(const Program& original, int runs, int failures) {
  const std::string file = encoding_.Encode(original.text().bytes());
  const Deadline enough = Deadline::After(kCalibrationSeconds);
  int own_runs = 0;
  int own_failures = 0;
  // A miss earns more runs, however slow they are.
  while (own_runs < kCalibrationRuns &&
         (own_runs == 0 || own_failures < own_runs || !enough.expired())) {
    const double start = Now();
    own_failures += failure_.Matches(original.text(),
                                     runner_.Run(0, file,
                                                 runner_.is_forking() ? TimeoutFor(fresh_seconds_)
                                                                      : options_.timeout))
                        ? 1
                        : 0;
    double& usual = runner_.is_forking() ? forked_seconds_ : fresh_seconds_;
    usual = own_runs++ == 0 ? Now() - start : std::max(usual, Now() - start);
  }
  if (runner_.is_forking() && own_failures == 0) {
    progress_.Notice(
        "Falling back to --backend subproc: the script fails differently when its imports are "
        "already loaded.");
    runner_.StopForking();
    MeasureFlakiness(original, runs, failures);
    return;
  }
  runs += own_runs;
  failures += own_failures;
  if (failures == runs) return;
  const double rate = static_cast<double>(failures) / runs;
  attempts_ = std::clamp(static_cast<int>(std::ceil(std::log(0.05) / std::log(1 - rate))), 3,
                         kMostAttempts);
  progress_.Notice(
      fmt::format("The failure is flaky: it showed in {} of {} runs. Each candidate gets {} tries.",
                  failures, runs, attempts_));
}

bool Tester::ControlPasses(int lane, const std::string& file, std::string* complaint) {
  if (options_.still_passes.empty()) return true;
  const double start = Now();
  const CommandResult run = runner_.RunControl(
      lane, file, control_seconds_ ? TimeoutFor(*control_seconds_) : options_.timeout);
  if (complaint == nullptr) return run.status.ok();
  control_seconds_ = Now() - start;
  if (!run.status.ok()) RequireNoDenial(run, /*reproduced=*/false);
  *complaint = fmt::format("The command of --still-passes {} on the original, and printed:\n{}",
                           run.status.Describe(), LastLines(run.output, 40));
  return run.status.ok();
}

// A flaky failure must show twice, or the search would drift to ever rarer ones.
bool Tester::FailsAgain(int lane, const Program& program) {
  const std::string file = encoding_.Encode(program.text().bytes());
  const double seconds = TimeoutFor(runner_.is_forking() ? forked_seconds_ : fresh_seconds_);
  for (int observation = 0; observation < (flaky() ? 2 : 1); ++observation) {
    for (int attempt = 1;; ++attempt) {
      const CommandResult run = runner_.Run(lane, file, seconds);
      if (failure_.Matches(program.text(), run)) break;
      if (attempt == attempts_ || run.status.timed_out) return false;
    }
  }
  return ControlPasses(lane, file) && (!requires_reliable_ || FailsEachTime(lane, program));
}

bool Tester::FailsEachTime(int lane, const Program& program, bool fresh) {
  const std::string file = encoding_.Encode(program.text().bytes());
  const Deadline enough = Deadline::After(kSteadinessSeconds);
  for (int runs = 0; runs < kCalibrationRuns && (runs < 2 || !enough.expired()); ++runs) {
    const CommandResult run = fresh ? runner_.RunFresh(lane, file, ConfirmTimeout())
                                    : runner_.Run(lane, file, ConfirmTimeout());
    if (!failure_.Matches(program.text(), run)) return false;
  }
  return true;
}

bool Tester::FailsReliably(const Program& program) {
  const Stopwatch waiting(seconds_waited_);
  return FailsEachTime(0, program);
}

std::vector<bool> Tester::Test(std::span<const Program* const> candidates) {
  const Stopwatch waiting(seconds_waited_);
  std::vector<std::future<bool>> others;
  for (int lane = 1; lane < std::ssize(candidates); ++lane) {
    others.push_back(std::async(std::launch::async, [this, lane, &candidates] {
      return FailsAgain(lane, *candidates[lane]);
    }));
  }
  std::vector<bool> results{FailsAgain(0, *candidates[0])};
  for (std::future<bool>& other : others) results.push_back(other.get());
  return results;
}

bool Tester::SeemsReliable(const Program& program) {
  const Stopwatch waiting(seconds_waited_);
  return FailsEachTime(0, program, 2 * fresh_seconds_ < kSteadinessSeconds);
}

std::optional<int> Tester::MissesBeforeFailure(const Program& program) {
  const Stopwatch waiting(seconds_waited_);
  const std::string file = encoding_.Encode(program.text().bytes());
  for (int attempt = 0; attempt < 2 * attempts_ + 1; ++attempt) {
    if (failure_.Matches(program.text(), runner_.RunFresh(0, file, ConfirmTimeout())))
      return attempt;
  }
  return std::nullopt;
}

void Tester::AllowForFlakiness() {
  attempts_ = 3;
  progress_.Notice(
      "The failure has turned out to be flaky. Each candidate gets 3 tries from now on.");
}

Trace Tester::TraceOf(const Program& program, std::string_view mode) {
  const Stopwatch waiting(seconds_waited_);
  const std::string file = encoding_.Encode(program.text().bytes());
  try {
    for (int attempt = 0; can_trace_ && attempt < attempts_; ++attempt) {
      const auto [run, facts] =
          runner_.RunTraced(file, mode, std::min(options_.timeout, 2 + 30 * fresh_seconds_));
      if (!failure_.Matches(program.text(), run)) continue;
      Trace trace(program.tree, facts);
      trace.stack = failure_.StackOf(program.text(), run);
      return trace;
    }
    if (can_trace_)
      progress_.Detail(
          fmt::format("tracing {} changes the failure, so that pass is skipped", mode));
  } catch (const InterruptedError&) {
    throw;
  } catch (const Error& error) {
    progress_.Notice(fmt::format("Going on without traced runs: {}", error.what()));
    can_trace_ = false;
  }
  return {};
}

}  // namespace heddle::reduce
