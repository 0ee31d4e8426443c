#include "heddle/check/investigation.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "heddle/check/diagnosis/rules.h"
#include "heddle/check/python/python_kernel.h"
#include "heddle/check/sharding.h"
#include "heddle/check/wording.h"
#include "heddle/core/error.h"
#include "heddle/core/sizes.h"
#include "heddle/core/text.h"

namespace heddle::check {
namespace {

constexpr int kMostRounds = 8;
constexpr int kMostCrashes = 3;
// A pass needs one trial that ran for this many that were refused.
constexpr int64_t kMostRefusalsPerTrial = 3;

// Faults of indexing, which explain a stray access or a crash as well.
bool Strays(const Finding& finding) {
  static const std::set<std::string> kCauses{
      "wrong_stride",  "wrong_offset",       "tail_unmasked",      "causal_off_by_one",
      "size_built_in", "out_of_bounds_read", "out_of_bounds_write"};
  return kCauses.contains(finding.cause);
}

class Investigation {
 public:
  Investigation(const Call& call, Kernel& kernel, Device& device, const CheckOptions& options,
                Progress& progress)
      : call_(call),
        narrowed_(call),
        kernel_(kernel),
        device_(device),
        options_(options),
        progress_(progress),
        mesh_(MeshOf(options)),
        bench_(call, kernel, device, mesh_, options.memory_cap) {}

  Verdict Run() {
    Sweep sweep = PlanSweep(call_, options_, mesh_, device_);
    report().not_tried = sweep.not_tried;
    for (size_t next = 0; next < sweep.trials.size() && !stopped_;) {
      if (!Examine(sweep.trials[next], next, sweep.trials.size())) ++next;
      if (std::exchange(plan_changed_, false)) {
        sweep = PlanSweep(narrowed_, options_, mesh_, device_);
        next = 0;
      }
    }
    if (stopped_)
      report().not_tried.emplace_back("the rest of the sweep, after the kernel failed to return");
    if (tried_.empty() && !refusals_.empty())
      throw UsageError("the kernel refuses every trial, the first because " + refusals_[0].second);
    if (report().passed()) RequireEvidence();
    NoteRefusals();
    if (report().passed()) Sanitize();
    DropConsequences();
    report().trials = std::ssize(tried_);
    const std::vector<std::string> coverage = DescribeCoverage(call_, tried_);
    report().tried.insert(report().tried.begin(), coverage.begin(), coverage.end());
    return std::move(verdict_);
  }

 private:
  CheckReport& report() { return verdict_.report; }

  // Triton's kernels tend to take only powers of two for a dim, and some only whole tiles.
  bool MakeRounder(Trial& trial, std::string_view axis) const {
    Sizes sizes = trial.problem.sizes;
    for (auto& [name, size] : sizes) {
      const SizeRule& rule = narrowed_.rule(name);
      if (!rule.is_free() || trial.given || call_.operation->FindSize(name)->axis != axis) continue;
      const int64_t parts = Sharding::PartsOf(*call_.operation, name, mesh_);
      const int64_t local = CeilDiv(size, parts);
      size =
          parts * rule.Nearest(axis == "dim" ? std::bit_ceil<uint64_t>(std::max<int64_t>(local, 16))
                                             : RoundUp(local, 128));
    }
    const Problem rounder = call_.At(sizes);
    return std::exchange(trial.problem, rounder).sizes != rounder.sizes;
  }

  void RequireEvidence() const {
    if (numbers_compared_ == 0) {
      throw UsageError(
          "the reference and the kernel give NaN or Inf for every element, so nothing was "
          "compared. Give inputs on which the reference is defined, with --inputs.");
    }
    const auto stays_at_one = [&](const SizeSpec& size) {
      return !size.is_flag && call_.rule(size.name).is_free() &&
             std::all_of(tried_.begin(), tried_.end(),
                         [&](const Trial& trial) { return trial.problem.size(size.name) == 1; });
    };
    const std::vector<SizeSpec>& sizes = call_.operation->spec().sizes;
    if (refused_ == 0 || (refused_ <= kMostRefusalsPerTrial * accepted_ &&
                          std::none_of(sizes.begin(), sizes.end(), stays_at_one)))
      return;
    throw UsageError(fmt::format(
        "the kernel refuses {} of {}, and the rest are too few or too small for a pass. The first "
        "is {}: {}\nSay which sizes it takes, as in --shape '{}%64'.",
        refused_, Count(refused_ + accepted_, "trial"), refusals_[0].first, refusals_[0].second,
        sizes.back().is_flag ? sizes.front().name : sizes.back().name));
  }

  void NoteRefusals() {
    if (refused_ > 0)
      report().not_tried.push_back(fmt::format("{} of {}, which the kernel refuses", refused_,
                                               Count(refused_ + accepted_, "trial")));
    std::set<std::string> reasons;
    for (const auto& [trial, reason] : refusals_) {
      if (reasons.size() < 3 && reasons.insert(reason).second)
        report().not_tried.push_back(
            fmt::format("what the kernel refuses, such as {}: {}", trial, reason));
    }
  }

  // Returns whether the trial should be run again, now that more is allowed for.
  bool Examine(Trial trial, size_t position, size_t count) {
    if (avoided_inputs_.contains(trial.inputs)) return false;
    trial.assumed = assumed_;
    trial.surroundings.prefill = surroundings_.prefill;
    trial.surroundings.zero_fences = surroundings_.zero_fences;
    const std::string name = fmt::format(
        "{}, {} inputs", FormatSizes(*call_.operation, trial.problem.sizes), trial.Describe());
    progress_.Status(fmt::format("trial {} of {}: {}", position + 1, count, name));
    TrialResult result = bench_.Run(trial);
    if (IsRefused(result)) refusals_.emplace_back(name, result.aborted->outcome.message);
    for (int step = 0; IsRefused(result) && step < 2; ++step) {
      if (MakeRounder(trial, step == 0 ? "dim" : "token")) result = bench_.Run(trial);
    }
    const bool is_view = trial.surroundings.view != Surroundings::View::kContiguous;
    if (!is_view) ++(IsRefused(result) ? refused_ : accepted_);
    if (IsRefused(result)) return false;
    numbers_compared_ += result.numbers_compared;
    progress_.Detail(fmt::format(
        "{}: {}", name,
        result.passed() ? fmt::format("{:.2g} of the tolerance", result.closest_call) : "fails"));
    if (names_tried_.insert(name + std::to_string(trial.repeats)).second) tried_.push_back(trial);
    if (first_local_problem_.roles.empty()) first_local_problem_ = result.failing_problem;
    if (result.passed())
      report().closest_call = std::max(report().closest_call, result.closest_call);
    if (result.aborted)
      stopped_ = ++crashes_ == kMostCrashes || result.aborted->outcome.end == Outcome::End::kHung;

    for (const Symptom symptom :
         {Symptom::kAborted, Symptom::kUnwritten, Symptom::kWrong, Symptom::kTrespass}) {
      if (!Shows(result, symptom) || known_.contains(symptom) || rounds_ == kMostRounds) continue;
      ++rounds_;
      progress_.Status("looking for the cause at " + name);
      Report(trial, result, symptom);
      return symptom != Symptom::kAborted;
    }
    return false;
  }

  Explanation Explain(Lab& lab, const TrialResult& result, Symptom symptom) const {
    if (lab.base().surroundings.view != Surroundings::View::kContiguous) {
      Trial plain = lab.base();
      plain.surroundings.view = Surroundings::View::kContiguous;
      if (lab.IsRight(plain)) {
        return {"wrong_stride", fmt::format("It is right on contiguous inputs, and wrong on the "
                                            "same values {}: it ignores a stride.",
                                            lab.base().Describe())};
      }
    }
    if (symptom == Symptom::kWrong) return Diagnose(lab, mesh_.ranks() > 1);
    if (symptom == Symptom::kUnwritten) {
      const auto local = lab.Run(lab.base());
      Explanation explanation = ExplainUnwritten(lab, local ? *local : result);
      if (explanation.cause == "output_unwritten" && result.wrong.count > 0 &&
          explanation.caps.empty()) {
        // An output that is indexed wrongly has holes as well.
        Trial trial = lab.base();
        trial.surroundings.zero_fences = ~0U;
        const auto match = MatchVariants(lab, trial, trial);
        if (match && !match->explanation.suspects.empty() &&
            match->explanation.suspects.back() == trial.problem.output().name)
          return {match->explanation.cause, match->explanation.detail};
        if (auto built_in = ExplainBuiltInSize(lab)) return *built_in;
      }
      if (!result.remark.empty()) explanation.detail += " " + result.remark + ".";
      return explanation;
    }
    const Outcome& outcome =
        (symptom == Symptom::kAborted ? result.aborted : result.trespass)->outcome;
    const std::string ending =
        symptom == Symptom::kAborted ? Capitalised(outcome.message) + "." : "";
    if (outcome.trespasses.empty())
      return {outcome.end == Outcome::End::kHung ? "hang" : "crash", ending};
    const Trespass& trespass = outcome.trespasses[0];
    return {trespass.is_write ? "out_of_bounds_write" : "out_of_bounds_read",
            std::string(Trim("It " + trespass.Describe() + ". " + ending)),
            {trespass.role}};
  }

  void Report(const Trial& trial, const TrialResult& result, Symptom symptom) {
    Trial local = trial;
    local.problem = result.failing_problem;
    if (mesh_.ranks() > 1)
      local.given = trial.given ? std::make_shared<const Inputs>(result.inputs) : nullptr;
    Lab lab(narrowed_, kernel_, device_, local);
    const Explanation explanation = Explain(lab, result, symptom);
    const Surroundings hiding = lab.base().surroundings;
    // A second symptom that has no cause of its own is most likely the first fault's doing.
    const auto same_cause = [&](const Finding& earlier) {
      return earlier.cause == explanation.cause;
    };
    const bool repeats =
        std::any_of(report().findings.begin(), report().findings.end(), same_cause) ||
        (explanation.cause == "unknown" && values_explained_);
    if (!repeats) {
      lab.base() = std::move(local);
      Add(lab, trial, result, symptom, explanation);
    }
    values_explained_ |= symptom == Symptom::kWrong;
    if (!AllowFor(explanation, hiding) || (repeats && explanation.multiples.empty()))
      known_.insert(symptom);
    if (symptom == Symptom::kUnwritten && explanation.cause != "floor_division" &&
        explanation.cause != "output_unwritten")
      known_.insert(Symptom::kWrong);
  }

  // Returns whether the fault can no longer show.
  bool AllowFor(const Explanation& explanation, const Surroundings& hiding) {
    if (explanation.variant) assumed_.push_back(*explanation.variant);
    avoided_inputs_.insert(explanation.inputs_to_avoid.begin(), explanation.inputs_to_avoid.end());
    const bool hidden = explanation.cause == "output_not_initialised" ||
                        (explanation.cause == "out_of_bounds_read" &&
                         hiding.zero_fences != surroundings_.zero_fences);
    surroundings_ = hiding;
    for (auto& [size, rule] : narrowed_.rules) {
      SizeRule changed = rule;
      if (explanation.multiples.contains(size))
        changed.multiple = std::lcm(rule.multiple, explanation.multiples.at(size));
      if (explanation.caps.contains(size)) changed.cap = explanation.caps.at(size);
      if (!rule.is_free() || changed.multiple > changed.cap ||
          (changed.multiple == rule.multiple && changed.cap == rule.cap))
        continue;
      rule = changed;
      plan_changed_ = true;
    }
    return hidden || plan_changed_ || explanation.variant || !explanation.inputs_to_avoid.empty();
  }

  void Add(Lab& lab, const Trial& trial, const TrialResult& result, Symptom symptom,
           const Explanation& explanation) {
    Finding finding{.cause = explanation.cause,
                    .detail = explanation.detail,
                    .shape = Listed(trial.problem),
                    .inputs = trial.Describe()};
    if (symptom == Symptom::kUnwritten || symptom == Symptom::kWrong) {
      finding.bad = symptom == Symptom::kWrong ? result.wrong : result.unwritten;
      finding.summary =
          Sentence(finding.bad, symptom == Symptom::kWrong ? "wrong" : "never written");
    } else {
      finding.bad = (symptom == Symptom::kAborted ? result.aborted : result.trespass)->region;
      finding.summary = explanation.cause == "hang"    ? "the kernel hung"
                        : symptom == Symptom::kAborted ? "the kernel crashed"
                                                       : "the kernel wrote outside its output";
    }
    if (!trial.assumed.empty()) finding.detail += " The expected values allow for the fault above.";
    const bool shrinks =
        explanation.cause != "hang" && trial.repeats <= 3 && !lab.MovableSizes(false).empty();
    const Trial smallest = shrinks ? lab.Shrink(symptom, false) : lab.base();
    if (shrinks) finding.smallest_shape = Listed(smallest.problem);
    if (mesh_.ranks() > 1 && explanation.cause != "hang" && lab.At(trial.problem.sizes)) {
      const auto unsharded = lab.Run(trial);
      finding.only_when_sharded = unsharded && unsharded->passed();
    }
    if (finding.only_when_sharded) {
      finding.detail += fmt::format(
          " The kernel is right on the whole problem, and wrong only on a rank's local shape: {}.",
          FormatSizes(*call_.operation, lab.base().problem.sizes));
    }
    CheckOptions pinned = options_;
    for (const auto& [name, value] : finding.shape) {
      if (call_.rule(name).is_free())
        pinned.shape += fmt::format("{}{}={}", pinned.shape.empty() ? "" : ",", name, value);
    }
    finding.rerun = CommandFor(pinned);
    report().findings.push_back(std::move(finding));
    verdict_.witnesses.push_back({symptom, lab.base(), smallest, explanation.suspects});
  }

  std::vector<std::pair<std::string, int64_t>> Listed(const Problem& problem) const {
    std::vector<std::pair<std::string, int64_t>> sizes;
    for (const SizeSpec& size : call_.operation->spec().sizes) {
      if (!call_.Follows(size)) sizes.emplace_back(size.name, problem.size(size.name));
    }
    return sizes;
  }

  // Some races and stray reads never change a value.
  void Sanitize() {
    if (device_.kind() != DeviceKind::kCuda || options_.kernel.empty()) return;
    if (IsPythonFunction(options_.kernel)) {
      report().not_tried.emplace_back("compute-sanitizer, which is not run on Python functions");
      return;
    }
    const Trial trial{.problem = first_local_problem_};
    Lab lab(call_, kernel_, device_, trial);
    for (const std::string tool : {"memcheck", "racecheck"}) {
      progress_.Status("running compute-sanitizer's " + tool);
      bool worked = false;
      const std::optional<Explanation> explanation = AskSanitizer(lab, trial, tool, &worked);
      const std::string_view excuse =
          worked               ? ""
          : !options_.sanitize ? ", by request"
                               : ": it is missing, fails here, or would be slow at this size";
      (worked ? report().tried : report().not_tried)
          .push_back(fmt::format("compute-sanitizer's {}{}", tool, excuse));
      if (!explanation) continue;
      report().findings.push_back({.cause = explanation->cause,
                                   .summary = "the values were right, but only by luck",
                                   .detail = explanation->detail,
                                   .shape = Listed(trial.problem),
                                   .inputs = trial.inputs,
                                   .rerun = CommandFor(options_)});
      verdict_.witnesses.push_back({Symptom::kWrong, trial, trial, {}});
    }
  }

  void DropConsequences() {
    std::vector<Finding>& findings = report().findings;
    for (size_t i = findings.size(); i-- > 0;) {
      const Symptom symptom = verdict_.witnesses[i].symptom;
      bool explained = false;
      for (size_t other = 0; other < findings.size(); ++other) {
        const bool of_values = verdict_.witnesses[other].symptom == Symptom::kWrong ||
                               verdict_.witnesses[other].symptom == Symptom::kUnwritten;
        explained |= other != i && Strays(findings[other]) &&
                     (symptom == Symptom::kAborted ||
                      (of_values && !findings[other].cause.starts_with("out_of")));
      }
      if (!explained || findings[i].cause == "hang" ||
          (symptom != Symptom::kAborted && symptom != Symptom::kTrespass))
        continue;
      findings.erase(findings.begin() + i);
      verdict_.witnesses.erase(verdict_.witnesses.begin() + i);
    }
  }

  const Call& call_;
  Call narrowed_;  // With rules that keep clear of the faults found.
  Kernel& kernel_;
  Device& device_;
  const CheckOptions& options_;
  Progress& progress_;
  MeshShape mesh_;
  Bench bench_;
  Verdict verdict_;
  std::vector<Trial> tried_;
  std::vector<std::pair<std::string, std::string>> refusals_;  // Trials and reasons.
  Problem first_local_problem_;
  std::set<std::string> names_tried_;

  std::vector<Variant> assumed_;
  Surroundings surroundings_;
  std::set<std::string> avoided_inputs_;
  std::set<Symptom> known_;  // Reported, and impossible to avoid.
  bool values_explained_ = false;
  bool plan_changed_ = false;
  bool stopped_ = false;
  int rounds_ = 0;
  int crashes_ = 0;
  // Trials on contiguous inputs, after any rounding of their sizes.
  int64_t accepted_ = 0;
  int64_t refused_ = 0;
  int64_t numbers_compared_ = 0;
};

}  // namespace

Verdict Investigate(const Call& call, Kernel& kernel, Device& device, const CheckOptions& options,
                    Progress& progress) {
  return Investigation(call, kernel, device, options, progress).Run();
}

}  // namespace heddle::check
