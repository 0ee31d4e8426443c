#include "heddle/check/investigation.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>

#include "heddle/check/coverage.h"
#include "heddle/check/diagnosis/rules.h"
#include "heddle/check/known_faults.h"
#include "heddle/check/large_sizes.h"
#include "heddle/check/mesh_split.h"
#include "heddle/check/pace.h"
#include "heddle/check/rerun.h"
#include "heddle/check/sweep.h"
#include "heddle/core/deadline.h"
#include "heddle/core/sizes.h"
#include "heddle/core/text.h"

namespace heddle::check {
namespace {

// Each diagnosis runs many experiments, and kernels with more faults than this are rare.
constexpr int kMostDiagnoses = 8;
// Each crash costs a new worker, and more of them would show nothing new.
constexpr int kMostCrashes = 3;
// Triton's kernels tend to take only powers of two for a dim, from the 16 of tl.dot, and some only
// whole tiles of tokens.
constexpr int64_t kSmallestRoundDim = 16;
constexpr int64_t kTokenTile = 128;

// Moves the free sizes along `axis` up to such values. Returns whether any has moved.
bool MakeRounder(const ops::Signature& signature, const MeshShape& mesh, std::string_view axis,
                 Trial& trial) {
  if (trial.given) return false;
  ops::Sizes sizes = trial.problem.sizes;
  for (auto& [name, size] : sizes) {
    const ops::SizeRule& rule = signature.rule(name);
    if (!rule.is_free() || signature.operation->FindSize(name)->axis != axis) continue;
    const int64_t parts = MeshSplit::PartsOf(*signature.operation, name, mesh);
    const int64_t local = CeilDiv(size, parts);
    const auto power_of_two =
        static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max(local, kSmallestRoundDim)));
    size = parts * rule.Nearest(axis == "dim" ? power_of_two : RoundUp(local, kTokenTile));
  }
  const ops::Problem rounder = signature.At(sizes);
  const bool has_moved = rounder.sizes != trial.problem.sizes;
  trial.problem = rounder;
  return has_moved;
}

class Investigation {
 public:
  Investigation(const ops::Signature& signature, harness::Kernel& kernel, Device& device,
                const Request& request, Progress& progress)
      : signature_(signature),
        kernel_(kernel),
        device_(device),
        request_(request),
        progress_(progress),
        mesh_(request.MeshOrOneRank()),
        runner_(signature, kernel, device, mesh_, request.memory_cap),
        coverage_(signature),
        known_(signature),
        pace_(known_.signature(), mesh_) {}

  Verdict Run() {
    CheckReport& report = verdict_.report;
    Sweep sweep = Plan();
    report.not_tried = sweep.not_tried;
    for (size_t next = 0; next < sweep.trials.size() && crashes_left_ > 0;) {
      Trial& trial = sweep.trials[next];
      if (kernel_.abilities().is_interpreted && !request_.thorough) pace_.Fit(trial);
      if (!Examine(trial, fmt::format("trial {} of {}", next + 1, sweep.trials.size()))) ++next;
      if (coverage_.IsEverythingSkipped()) return {};
      if (known_.TakeChangeOfSizes()) {
        sweep = Plan();
        next = 0;
      }
    }
    if (pace_.cut() > 0) {
      report.not_tried.push_back(
          fmt::format("the full sizes of {}, as Triton's interpreter is slow; --thorough runs them",
                      Count(pace_.cut(), "trial")));
    }
    if (report.passed()) TryLargeSizes(sweep.trials[0]);
    if (crashes_left_ == 0)
      report.not_tried.emplace_back("the rest of the sweep, after the kernel failed to return");
    coverage_.RequireEnough(report.passed());
    coverage_.AddTo(report);
    if (report.passed()) Sanitize();
    verdict_.DropConsequences();
    return std::move(verdict_);
  }

  Verdict RunOne(const Trial& trial, const Trial& passed) {
    passed_.push_back(passed);
    Examine(trial, "a trial");
    return std::move(verdict_);
  }

 private:
  Sweep Plan() const {
    return PlanSweep(known_.signature(), kernel_.abilities(), request_, mesh_, device_);
  }

  void TryLargeSizes(const Trial& small) {
    LargeSizes large(signature_, request_, device_.kind(), small);
    while (const std::optional<Trial> trial = large.Next()) {
      const double start = Now();
      if (MeshSplit(*signature_.operation, trial->problem, mesh_).WhyInvalid().empty())
        Examine(*trial, "a large trial");
      large.NoteSeconds(Now() - start);
      if (!verdict_.report.passed()) return;
    }
    std::ranges::copy(large.not_tried(), std::back_inserter(verdict_.report.not_tried));
  }

  // A trial that the kernel refuses is moved to rounder sizes.
  TrialResult RunOrRound(const std::string& name, Trial& trial) {
    // Once an output has a fault, the others' would most likely follow from it.
    const auto run = [&] {
      if (!faulty_output_) return runner_.RunForEachOutput(trial, coverage_.judged_outputs());
      trial.problem.focus = *faulty_output_;
      return runner_.Run(trial);
    };
    TrialResult result = run();
    if (IsRefused(result)) coverage_.NoteRefusal(name, result.aborted->outcome.message);
    for (const std::string_view axis : {"dim", "token"}) {
      if (IsRefused(result) && MakeRounder(known_.signature(), mesh_, axis, trial)) result = run();
    }
    coverage_.Note(name, trial, result);
    return result;
  }

  // Returns whether the trial should be run again, now that more is allowed for.
  bool Examine(const Trial& planned, const std::string& title) {
    std::optional<Trial> trial = known_.Adapt(planned);
    if (!trial) return false;
    const std::string name =
        fmt::format("{}, {} inputs", ops::FormatSizes(*signature_.operation, trial->problem.sizes),
                    trial->Describe());
    progress_.Status(title + ": " + name);
    const double start = Now();
    const TrialResult result = RunOrRound(name, *trial);
    if (IsRefused(result) || result.is_skipped) return false;
    pace_.NoteSeconds(*trial, Now() - start);
    progress_.Detail(fmt::format(
        "{}: {}", name,
        result.passed() ? fmt::format("{:.2g} of the tolerance", result.closest_call) : "fails"));
    if (!first_local_problem_) first_local_problem_ = result.failing_problem;
    if (result.passed())
      verdict_.report.closest_call = std::max(verdict_.report.closest_call, result.closest_call);
    if (result.passed() && mesh_.ranks() == 1) passed_.push_back(*trial);
    if (result.aborted) --crashes_left_;
    if (result.aborted && result.aborted->outcome.end == harness::Outcome::End::kHung)
      crashes_left_ = 0;

    for (const Symptom symptom :
         {Symptom::kAborted, Symptom::kUnwritten, Symptom::kWrong, Symptom::kOutOfBounds}) {
      if (!Shows(result, symptom) || known_.Expects(symptom) || diagnoses_left_ == 0) continue;
      --diagnoses_left_;
      faulty_output_ = trial->problem.focus;
      progress_.Status("looking for the cause at " + name);
      Report(*trial, result, symptom);
      return symptom != Symptom::kAborted;
    }
    return false;
  }

  void Report(const Trial& trial, const TrialResult& result, Symptom symptom) {
    const bool is_sharded = mesh_.ranks() > 1;
    Trial local = trial;
    local.problem = result.failing_problem;
    if (is_sharded && trial.given) local.given = std::make_shared<const ops::Inputs>(result.inputs);
    // A copy, since the rules that keep clear of this fault must not bind its own experiments.
    const ops::Signature rules = known_.signature();
    Experimenter experimenter(rules, kernel_, device_, local);
    const ops::Explanation explanation =
        Diagnose(experimenter, result, symptom, is_sharded, passed_);
    if (!known_.Add(symptom, explanation, experimenter.base().buffers)) return;

    experimenter.base() = local;
    Finding finding = FindingOf(signature_, trial, result, symptom, explanation);
    Trial smallest = local;
    const bool is_hang = explanation.cause == Cause::kHang;
    if (!is_hang && !trial.seeks_races() && !experimenter.MovableSizes(false).empty()) {
      smallest = experimenter.Shrink(symptom, ShrinkGoal::kSmallest);
      finding.smallest_shape = ListedSizes(signature_, smallest.problem);
    }
    if (is_sharded && !is_hang && experimenter.At(trial.problem.sizes)) {
      const auto unsharded = experimenter.Run(trial);
      finding.only_when_sharded = unsharded && unsharded->passed();
    }
    if (finding.only_when_sharded) {
      finding.detail += fmt::format(
          " The kernel is right on the whole problem, and wrong only on a rank's local shape: {}.",
          ops::FormatSizes(*signature_.operation, local.problem.sizes));
    }
    NamedSizes pins = finding.shape;
    std::erase_if(pins, [&](const auto& size) { return !signature_.rule(size.first).is_free(); });
    finding.rerun = RerunCommand(request_, pins);
    verdict_.Add(std::move(finding), {symptom, local, smallest, explanation.suspects});
  }

  // Some races and stray reads never change a value.
  void Sanitize() {
    CheckReport& report = verdict_.report;
    if (device_.kind() != DeviceKind::kCuda || !request_.kernel) return;
    if (!kernel_.abilities().can_be_sanitized) {
      report.not_tried.emplace_back("compute-sanitizer, which is not run on Python functions");
      return;
    }
    const Trial trial{.problem = *first_local_problem_};
    Experimenter experimenter(signature_, kernel_, device_, trial);
    constexpr std::array kTools{harness::SanitizerTool::kMemcheck,
                                harness::SanitizerTool::kRacecheck};
    progress_.Status("running compute-sanitizer");
    const std::vector<SanitizerResult> results = AskSanitizers(experimenter, trial, kTools);
    for (size_t i = 0; i < kTools.size(); ++i) {
      const std::string name = fmt::format("compute-sanitizer's {}", harness::ToolName(kTools[i]));
      const SanitizerResult& result = results[i];
      if (result.has_run) {
        report.tried.push_back(name);
      } else if (!request_.worker.sanitize) {
        report.not_tried.push_back(name + ", by request");
      } else {
        report.not_tried.push_back(name +
                                   ": it is missing, fails here, or would be slow at this size");
      }
      if (!result.fault) continue;
      verdict_.Add({.cause = result.fault->cause,
                    .summary = "the values were right, but only by luck",
                    .detail = result.fault->detail,
                    .shape = ListedSizes(signature_, trial.problem),
                    .inputs = trial.inputs,
                    .rerun = RerunCommand(request_),
                    .output = trial.problem.output().Label()},
                   {Symptom::kWrong, trial, trial, {}});
    }
  }

  const ops::Signature& signature_;
  harness::Kernel& kernel_;
  Device& device_;
  const Request& request_;
  Progress& progress_;
  MeshShape mesh_;
  TrialRunner runner_;
  Coverage coverage_;
  KnownFaults known_;
  Pace pace_;
  Verdict verdict_;
  std::optional<ops::Problem> first_local_problem_;
  std::vector<Trial> passed_;  // Only without a mesh, since experiments run on one rank.
  std::optional<int> faulty_output_;
  int diagnoses_left_ = kMostDiagnoses;
  int crashes_left_ = kMostCrashes;
};

}  // namespace

Verdict Investigate(const ops::Signature& signature, harness::Kernel& kernel, Device& device,
                    const Request& request, Progress& progress) {
  return Investigation(signature, kernel, device, request, progress).Run();
}

Verdict InvestigateTrial(const ops::Signature& signature, harness::Kernel& kernel, Device& device,
                         Request request, Progress& progress, const Trial& trial,
                         const Trial& passed) {
  request.mesh.reset();
  request.as_written.mesh.clear();
  return Investigation(signature, kernel, device, request, progress).RunOne(trial, passed);
}

}  // namespace heddle::check
