#include "heddle/reduce/reduce.h"

#include <fmt/format.h>
#include <unistd.h>

#include <utility>

#include "heddle/core/error.h"
#include "heddle/core/run_files.h"
#include "heddle/core/sizes.h"
#include "heddle/reduce/dependencies.h"
#include "heddle/reduce/search.h"
#include "heddle/reduce/tester.h"

namespace heddle {
namespace {

using reduce::Program;
using reduce::ProgramPtr;
using reduce::Search;

constexpr int64_t kLargestSource = 64 << 20;
constexpr int kMostJobs = 256;
// With a budget, the rest is kept for the value passes, which often gain most.
constexpr double kStructuralShare = 0.7;

// "small.py" gives "small.structural.py".
Path StructuralPath(const Path& output) {
  return output.parent_path() /
         (output.stem().string() + ".structural" + output.extension().string());
}

void RequireSound(const ReduceOptions& options, syntax::Language language) {
  if (options.err_msg.empty() && options.err_regex.empty() && !options.exit_code && !options.hang &&
      options.test.empty()) {
    throw UsageError(
        "say what the failure is, with --err-msg, --err-regex, --exit-code, --hang or --test");
  }
  if (!options.test.empty() && (!options.cmd.empty() || options.hang || options.exit_code)) {
    throw UsageError(
        "--test decides by itself, so it does not go with --cmd, --hang or --exit-code");
  }
  if (options.hang && options.exit_code) throw UsageError("a hang has no --exit-code");
  if (!options.test.empty() && access(options.test.c_str(), X_OK) != 0) {
    throw UsageError(fmt::format("--test {} is not an executable file", options.test.string()));
  }
  if (language != syntax::Language::kPython && options.cmd.empty() && options.test.empty()) {
    throw UsageError(
        fmt::format("{} is not Python, so say how to run it, as in --cmd 'g++ {{}} && ./a.out'",
                    options.source.string()));
  }
  if (options.jobs < 1 || options.jobs > kMostJobs)
    throw UsageError(fmt::format("--jobs must be from 1 to {}", kMostJobs));
}

// A result did not hold, so the search starts again from the one on disk.
struct Restart : std::exception {};

// Searches, and keeps the best result that is known to hold on disk.
class Session {
 public:
  Session(const ReduceOptions& options, RunFiles& files, const syntax::Encoding& encoding,
          reduce::Runner& runner, reduce::Tester& tester, Progress& progress, ReduceReport& report)
      : options_(options),
        files_(files),
        encoding_(encoding),
        runner_(runner),
        tester_(tester),
        progress_(progress),
        report_(report) {}

  void Run(const ProgramPtr& original) {
    Write(reliable_ = original);
    while (true) {
      try {
        Shrink();
        return;
      } catch (const Restart&) {
        latest_structural_ = nullptr;
      }
    }
  }

 private:
  void Shrink() {
    Search search(saved_, tester_,
                  [this](const Search& state, const reduce::Pass& pass) { Observe(state, pass); });
    const auto until = [&](double share) {
      return options_.budget ? Deadline::After(start_ + *options_.budget * share - Now())
                             : Deadline::Never();
    };
    bool done = search.Run(false, until(options_.values ? kStructuralShare : 1));
    Save(search);
    RequireReliable();
    if (options_.values) done = search.Run(true, until(1)) && (done || !search.has_values());
    Save(search);
    RequireReliable();
    report_.ended = done ? "done" : "budget";
  }

  // One run admits a gain, so one that fails only now and then can get in.
  void RequireReliable() {
    if (tester_.repeats_runs() || saved_ == reliable_) return;
    if (!tester_.SeemsReliable(*saved_)) RestartAfterMiss();
    reliable_ = saved_;
    milestones_.clear();
  }

  [[noreturn]] void RestartAfterMiss() {
    if (tester_.FailsReliably(*reliable_)) {
      progress_.Notice(
          "A result failed only by chance, as after losing a seed or through undefined "
          "behaviour. Going back to an earlier one; each gain is now run several times.");
      tester_.RequireReliableFailures();
      Write(LastReliableResult());
    } else {
      tester_.AllowForFlakiness();
    }
    throw Restart();
  }

  ProgramPtr LastReliableResult() {
    ProgramPtr earlier = reliable_;
    const std::vector<syntax::Text> texts = std::exchange(milestones_, {});
    for (size_t low = 0, high = texts.size(); low < high;) {
      const size_t middle = (low + high) / 2;
      auto program = std::make_shared<const Program>(texts[middle], saved_->tree.language());
      if (program->size == saved_->size || !tester_.FailsReliably(*program)) {
        high = middle;
      } else {
        low = middle + 1;
        earlier = std::move(program);
      }
    }
    return earlier;
  }

  void Observe(const Search& search, const reduce::Pass& pass) {
    report_.passes = search.statistics();
    report_.candidates = search.candidates();
    const Program& best = *search.best();
    const std::string status =
        fmt::format("{} of {}, {} tests, {:.1f} a second, pass: {}",
                    FormatBytes(std::ssize(best.text().bytes())), FormatBytes(report_.bytes_before),
                    runner_.starts(), runner_.starts() / (Now() - start_), pass.name);
    progress_.Status(status);
    if (search.best() != latest_) progress_.Detail(status);
    if (!search.has_values()) latest_structural_ = search.best();
    latest_ = search.best();
    // A new interpreter is slow, so confirming gets a tenth of the time.
    if (!runner_.is_forking() || Now() - saved_at_ > std::max(0.25, 10 * tester_.confirm_seconds()))
      Save(search);
  }

  void Save(const Search& search) {
    if (search.has_values() && report_.structural == report_.output) {
      if (latest_structural_) Write(Confirmed(latest_structural_));
      const Path wanted = StructuralPath(options_.output);
      report_.structural = files_.Choose(wanted);
      files_.Write(report_.structural, encoding_.Encode(saved_->text().bytes()));
      if (report_.structural != wanted)
        progress_.Notice(NumberedNameNotice(wanted, report_.structural));
    }
    if (search.best() != saved_) Write(Confirmed(search.best()));
  }

  ProgramPtr Confirmed(const ProgramPtr& program) {
    if (program == saved_ || !runner_.is_forking()) return program;
    const std::optional<int> misses = tester_.MissesBeforeFailure(*program);
    if (!misses) {
      progress_.Notice(
          "Falling back to --backend subproc: a result of the fork server's does not fail in a "
          "new interpreter.");
      runner_.StopForking();
      throw Restart();
    }
    if (*misses > 0 && !tester_.repeats_runs()) RestartAfterMiss();
    return program;
  }

  void Write(const ProgramPtr& program) {
    const std::string file = encoding_.Encode(program->text().bytes());
    files_.Write(options_.output, file);
    report_.bytes_after = std::ssize(file);
    saved_ = program;
    saved_at_ = Now();
    const syntax::Text& last = milestones_.empty() ? reliable_->text() : milestones_.back();
    if (program->text().size() < last.size() - last.size() / 16)
      milestones_.push_back(program->text());
  }

  const ReduceOptions& options_;
  RunFiles& files_;
  const syntax::Encoding& encoding_;
  reduce::Runner& runner_;
  reduce::Tester& tester_;
  Progress& progress_;
  ReduceReport& report_;
  double start_ = Now();
  ProgramPtr saved_;
  double saved_at_ = 0;
  ProgramPtr latest_;
  ProgramPtr latest_structural_;
  ProgramPtr reliable_;  // The last result that was seen to fail every time.
  // The results since then, thinned so that each is a sixteenth smaller than the one before.
  std::vector<syntax::Text> milestones_;
};

}  // namespace

RunFiles FilesOf(const ReduceOptions& options) {
  std::error_code ignored;
  if (std::filesystem::is_other(std::filesystem::status(options.output, ignored))) {
    throw UsageError(fmt::format("{} is not a regular file; the result is rewritten as it improves",
                                 options.output.string()));
  }
  RequireWritable(options.output);
  RunFiles files;
  files.Reads(options.source);
  files.Reads(options.test);
  files.ReadsNamedIn({options.cmd, options.still_passes});
  files.ReadsNamedIn(options.arguments);
  if (std::filesystem::exists(options.output, ignored) &&
      reduce::DependsOn(options.source, options.output))
    files.Reads(options.output);
  files.Writes(options.output, OutputKind::kResult);
  if (options.values) files.Choose(StructuralPath(options.output));
  return files;
}

ReduceReport Reduce(const ReduceOptions& options, Progress& progress) {
  const double start = Now();
  const std::string file = ReadFile(options.source, kLargestSource);
  const syntax::Encoding encoding(file);
  syntax::Text text = encoding.Decode(file);
  const syntax::Language language = syntax::LanguageOf(options.source, text.bytes());
  RequireSound(options, language);
  RunFiles files = FilesOf(options);
  reduce::MarkProtectedLines(text);
  const Program original(std::move(text), language);

  ReduceReport report{.ended = "done",
                      .output = options.output,
                      .structural = options.output,
                      .bytes_before = std::ssize(file),
                      .bytes_after = std::ssize(file)};
  reduce::Runner runner(options, {options.output}, file, progress);
  reduce::Tester tester(options, encoding, runner, language == syntax::Language::kPython, progress);
  if (std::optional<syntax::Text> marked = tester.Calibrate(original)) {
    report.reproduced = true;
    if (original.tree.errors() > 0)
      progress.Notice(
          "Parts of the source do not parse, so line, bracket and token passes run too.");
    try {
      Session(options, files, encoding, runner, tester, progress, report)
          .Run(std::make_shared<const Program>(std::move(*marked), language));
    } catch (const InterruptedError&) {
      report.ended = "interrupted";
    }
  }
  report.failure = tester.verdict();
  report.backend = runner.backend();
  report.confinement = runner.confinement().name();
  report.flaky = tester.flaky();
  report.tests_run = runner.starts();
  report.seconds = Now() - start;
  report.own_seconds = report.seconds - tester.seconds_waited();
  return report;
}

}  // namespace heddle
