// Walks the actual recording in order of time. Everything before the first tensor that disagrees
// has agreed, so the module whose own code ran just before it is the first and innermost at fault.

#include "heddle/check/recordings/compare.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "heddle/check/problem.h"
#include "heddle/check/recordings/blame.h"
#include "heddle/check/recordings/coverage.h"
#include "heddle/core/error.h"
#include "heddle/core/text.h"
#include "heddle/kernels/copy.h"

namespace heddle::check {
namespace {

using Kind = Moment::Kind;

// A correct module may multiply the error that enters it by the first, and reach the second times
// the largest error so far. A backward pass subtracts nearly equal numbers more often.
constexpr double kGainOverInputs = 4;
constexpr double kGainOverAll = 2;
constexpr double kGainOfGradients = 4;
// In trained models a single token, such as an attention sink, can be that much more sensitive.
constexpr double kGainOfOneRow = 3;
constexpr size_t kMostGradientFindings = 3;

constexpr const char* kMomentNames[] = {"into", "out of", "", "gradient at", "parameters of"};

// What a module's own roundings may add.
double AllowanceOf(const Precision& precision) {
  if (precision.dtype == DType::kBF16) return 0x1p-6;
  if (precision.dtype == DType::kF16 || precision.tf32) return 0x1p-9;
  return precision.dtype == DType::kF32 ? 0x1p-14 : precision.dtype == DType::kF64 ? 0x1p-36 : 0;
}

void Raise(Distance& level, const Distance& seen) {
  level = {std::max(level.typical, seen.typical), std::max(level.worst, seen.worst)};
}

bool HasNoNumber(const Tensor& tensor) {
  const auto all = [&](const auto* values) {
    return std::all_of(values, values + tensor.numel(), [](double x) { return !std::isfinite(x); });
  };
  return tensor.numel() > 0 &&
         (tensor.dtype() == DType::kF32 ? all(tensor.data<float>()) : all(tensor.data<double>()));
}

class Walk {
 public:
  Walk(const DiffOptions& options, Progress& progress)
      : options_(options),
        progress_(progress),
        actual_(options.actual),
        expected_(options.expected),
        moments_(actual_.moments()),
        blamer_(actual_, expected_, joiner_, options.axes),
        inside_(moments_.size()) {
    if (options.atol) throw UsageError("recordings are compared by relative errors; use --rtol");
    if (!options.dtype.empty()) allowance_ = AllowanceOf(Precision::Parse(options.dtype));
    if (actual_.used_tf32() || expected_.used_tf32())
      allowance_ = std::max(allowance_, AllowanceOf({DType::kF32, true}));
    report_.command = "diff";
    report_.subject = {{"actual", options.actual.string()},
                       {"expected", options.expected.string()}};
  }

  CheckReport Run() {
    for (const Moment& moment : moments_) {
      progress_.Status("comparing " + moment.module);
      if (moment.kind == Kind::kReduction) {
        unreduced_.clear();
        unreduced_gradient_.reset();
      } else if (expected_.Find(moment.key) == nullptr) {
        if (moment.kind == Kind::kEnter) unpaired_.insert(moment.module);
      } else if (moment.kind == Kind::kParameterGradients) {
        EndPass();
        if (report_.passed() || has_only_parameter_findings_) JudgeParameters(moment);
      } else if (!report_.passed()) {
        if (moment.kind == Kind::kExit) Compare(moment, LimitIn(moment.partner));
      } else if (moment.kind == Kind::kGradient) {
        JudgeGradient(moment);
      } else if (&moment - moments_.data() > excused_until_) {
        JudgeForward(moment);
      }
    }
    EndPass();
    Summarise();
    return std::move(report_);
  }

 private:
  Distance Limit(const Distance& entering, double gain) const {
    if (options_.rtol) return {*options_.rtol, *options_.rtol};
    return {allowance_ + std::max(gain * entering.typical, kGainOverAll * level_.typical),
            2 * allowance_ +
                std::max(kGainOfOneRow * gain * entering.worst, kGainOverAll * level_.worst)};
  }

  Distance LimitIn(int entry) const {
    return Limit(entry < 0 ? level_ : inside_[entry], kGainOverInputs);
  }

  struct Outcome {
    Distance distance;
    std::optional<Disagreement> bad;
    bool is_unreduced = false;
  };

  // Stops at the moment's first tensor that disagrees.
  Outcome Compare(const Moment& moment, Distance limit, Joiner::Aim aim = {}) {
    Outcome outcome;
    for (const auto& [name, pieces] : moment.tensors) {
      const Pieces* wanted = Named(expected_.Find(moment.key)->tensors, name);
      if (wanted == nullptr) continue;
      const double coarsest =
          std::max(AllowanceOf({pieces[0].dtype}), AllowanceOf({(*wanted)[0].dtype}));
      if (coarsest > allowance_ && !options_.rtol)
        limit = {limit.typical + coarsest, limit.worst + 2 * coarsest};
      allowance_ = std::max(allowance_, coarsest);
      aim.limit = coarsest == 0 ? Distance() : limit;
      aim.is_thorough = report_.passed();
      Joined joined = joiner_.Join(pieces, *wanted, aim);
      // Pieces that fit no known way of cutting are not a fault by themselves.
      if (joined.parts.empty() && joined.expected.numel() > 0 && pieces.size() > 1) {
        unjoined_.insert(moment.module);
        if (moment.kind == Kind::kExit && moment.caller < 0 && name == moment.tensors[0].first)
          coverage_.unjoined_output = moment.module;
        continue;
      }
      NoteCoverage(moment, name, joined.expected);
      ++report_.trials;
      progress_.Detail(fmt::format(
          "{} {}, tensor {}: {:.3g} of {:.3g}, worst row {:.3g} of {:.3g} {}",
          kMomentNames[static_cast<int>(moment.kind)], moment.module, name, joined.distance.typical,
          limit.typical, joined.distance.worst, limit.worst, joined.description));
      Raise(outcome.distance, joined.distance);
      outcome.distance.absolute += joined.distance.absolute;
      outcome.is_unreduced |= joined.is_unreduced && joined.expected.numel() > 1;
      if (!IsWithin(joined.distance, aim.limit) || joined.belies_placements) {
        outcome.bad = {&moment, name, std::move(joined), aim.limit, level_.typical};
        break;
      }
      if (report_.passed() && coarsest > 0) {
        report_.closest_call =
            std::max({report_.closest_call, joined.distance.typical / limit.typical,
                      joined.distance.worst / limit.worst});
      }
    }
    if (moment.kind == Kind::kExit && !is_looking_ahead_)
      report_.depths.push_back({moment.module, outcome.distance.typical, limit.typical});
    return outcome;
  }

  void NoteCoverage(const Moment& moment, const std::string& name, const Tensor& expected) {
    if (moment.kind == Kind::kParameterGradients)
      (HasNoNumber(expected) ? coverage_.overflowed : coverage_.gradients)
          .emplace(moment.module, name);
    if (moment.kind != Kind::kExit) return;
    coverage_.exits.insert(&moment);
    if (coverage_.all_nan.empty() && HasNoNumber(expected)) coverage_.all_nan = moment.module;
  }

  Outcome LookAhead(int exit) {
    if (exit < 0 || expected_.Find(moments_[exit].key) == nullptr)
      return {.distance = {.absolute = INFINITY}};
    is_looking_ahead_ = true;
    Outcome outcome = Compare(moments_[exit], LimitIn(moments_[exit].partner));
    is_looking_ahead_ = false;
    return outcome;
  }

  // What a module hands to its children, or gets back, may differ by design: a vocabulary-parallel
  // embedding shifts its indices. Then no trace of it is left in the module's own output.
  bool IsExcusedBy(int entry, const Disagreement& found) {
    if (entry < 0) return false;
    const Outcome later = LookAhead(moments_[entry].partner);
    const bool is_exact = found.limit.worst == 0;
    if (later.bad || !std::isfinite(later.distance.absolute) ||
        (!is_exact && later.distance.absolute > 0.05 * found.joined.distance.absolute)) {
      return false;
    }
    excused_.insert(moments_[entry].module);
    excused_until_ = moments_[entry].partner - 1;
    return true;
  }

  void JudgeForward(const Moment& moment) {
    const int position = static_cast<int>(&moment - moments_.data());
    const bool enters = moment.kind == Kind::kEnter;
    const int author = enters ? moment.caller : moment.partner;
    if (author < 0) EndPass();
    Outcome outcome = Compare(moment, LimitIn(author));
    if (!outcome.bad) {
      if (enters && moment.step > 0) Raise(outcome.distance, DriftOfWeights(moment));
      Raise(level_, outcome.distance);
      for (int open = enters ? position : moment.caller; open >= 0; open = moments_[open].caller)
        Raise(inside_[open], outcome.distance);
      // Another module's whole output in between does not reduce anything.
      if (!enters && outcome.is_unreduced) {
        if (!unreduced_.empty() && unreduced_.back()->caller != author) unreduced_.clear();
        unreduced_.push_back(&moment);
      }
      return;
    }
    Disagreement& found = *outcome.bad;
    if (author >= 0) found.error_before = inside_[author].typical;
    if (found.joined.belies_placements) {
      if (!enters) unreduced_.push_back(&moment);
      ShowTerms(found);
    } else if (IsExcusedBy(enters && author < 0 ? position : moment.caller, found) ||
               (enters && IsExcusedBy(position, found))) {
      return;
    }
    if (author < 0 && unreduced_.empty()) {
      report_.findings.push_back(blamer_.OfInputs(found));
      return;
    }
    report_.findings.push_back(author < 0 ? blamer_.OfMissingReduction(found, unreduced_)
                                          : blamer_.OfModule(moments_[author], found, unreduced_));
  }

  // Updates round too, so after a step the weights bring an error of their own.
  Distance DriftOfWeights(const Moment& entry) {
    constexpr Distance kMostDrift{0.05, 0.2};
    Distance drift;
    for (const auto& [name, pieces] : entry.weights) {
      const Pieces* wanted = Named(expected_.Find(entry.key)->weights, name);
      if (wanted == nullptr || !has_seen_gradients_) continue;
      const Distance distance =
          joiner_.Join(pieces, *wanted, {.limit = kMostDrift, .is_thorough = false}).distance;
      if (IsWithin(distance, kMostDrift) && distance.typical < 16 * allowance_)
        Raise(drift, distance);
    }
    return drift;
  }

  // Puts each rank's own term in the place of their sum, for the report.
  void ShowTerms(Disagreement& found) {
    const Pieces& pieces = *Named(found.moment->tensors, found.tensor);
    const Pieces& wanted = *Named(expected_.Find(found.moment->key)->tensors, found.tensor);
    found.joined = joiner_.Join(pieces, wanted,
                                {.limit = {INFINITY, INFINITY},
                                 .factor = found.moment->kind == Kind::kGradient ? factor_ : 1});
  }

  Disagreement Unreduced(const Moment& moment, const Distance& limit) {
    const auto& [name, pieces] = moment.tensors[0];
    Disagreement found{&moment, name, {}, limit, level_.typical};
    ShowTerms(found);
    return found;
  }

  void AddMissingGradientReduction(Finding finding) {
    finding.cause = "missing_reduction";
    finding.detail =
        "Each rank has only its own term of that gradient: together they make the expected one. "
        "Likely a missing reduction of gradients.";
    report_.findings.push_back(std::move(finding));
  }

  // Partial sums that leave the model, with no reduction after it.
  void EndPass() {
    if (report_.passed() && !unreduced_.empty() && unreduced_.back()->caller < 0 &&
        Named(expected_.Find(unreduced_.back()->key)->tensors,
              unreduced_.back()->tensors[0].first) != nullptr) {
      report_.findings.push_back(
          blamer_.OfMissingReduction(Unreduced(*unreduced_.back(), LimitIn(-1)), unreduced_));
    }
    if (report_.passed() && unreduced_gradient_ && !is_looking_ahead_)
      AddMissingGradientReduction(
          blamer_.OfGradient(Unreduced(**unreduced_gradient_, LimitIn(-1))));
    unreduced_.clear();
    unreduced_gradient_.reset();
  }

  void JudgeGradient(const Moment& moment) {
    const auto is_excused = [&](const Use& use) {
      const Moment* entry = actual_.FindCall(Kind::kEnter, use.module, use.call);
      for (; entry != nullptr && entry->caller >= 0; entry = &moments_[entry->caller]) {
        if (excused_.contains(moments_[entry->caller].module)) return true;
      }
      return false;
    };
    if (std::all_of(moment.uses.begin(), moment.uses.end(), is_excused)) return;
    const Distance limit = Limit(level_, kGainOfGradients);
    Outcome outcome = Compare(moment, limit, {.factor = factor_});
    // With the batch split, each rank's loss is a mean over fewer samples.
    for (int parts = 2; outcome.bad && !has_seen_gradients_ && parts <= actual_.ranks(); ++parts) {
      const bool is_split = !outcome.bad->joined.description.empty() && !outcome.is_unreduced;
      if (!is_split || actual_.ranks() % parts != 0 ||
          Compare(moment, limit, {.factor = 1.0 * parts}).bad)
        continue;
      outcome = Compare(moment, limit, {.factor = factor_ = parts});
    }
    // That of a rank's own loss is 1, whatever share of the whole it is.
    if (moment.tensors.empty() || NumElements(moment.tensors[0].second[0].shape) == 1) return;
    has_seen_gradients_ = true;
    if (!outcome.bad) {
      Raise(level_, outcome.distance);
      if (outcome.is_unreduced && !unreduced_gradient_) unreduced_gradient_ = &moment;
    } else if (unreduced_gradient_ || outcome.bad->joined.belies_placements) {
      AddMissingGradientReduction(
          blamer_.OfGradient(Unreduced(*unreduced_gradient_.value_or(&moment), limit)));
    } else {
      report_.findings.push_back(blamer_.OfGradient(*outcome.bad));
    }
  }

  void JudgeParameters(const Moment& moment) {
    if (report_.findings.size() >= kMostGradientFindings) return;
    has_seen_gradients_ = true;
    // A gradient that should be zero, as that of a key's bias, is all rounding.
    double floor = 0;
    for (const auto& [name, pieces] : expected_.Find(moment.key)->tensors)
      floor = std::max(floor, RootMeanSquare(Cast(pieces[0].Load(), DType::kF32)) / 2);
    const Distance limit = Limit(level_, kGainOfGradients);
    for (const auto& [name, pieces] : moment.tensors) {
      Moment single = moment;
      single.tensors = {{name, pieces}};
      Outcome outcome = Compare(single, limit, {.floor = floor, .may_be_mean = true});
      if (outcome.is_unreduced) {
        AddMissingGradientReduction(blamer_.OfParameterGradient(Unreduced(single, limit)));
      } else if (outcome.bad) {
        report_.findings.push_back(blamer_.OfParameterGradient(*outcome.bad));
      }
      if (!outcome.is_unreduced && !outcome.bad) continue;
      has_only_parameter_findings_ = true;
      return;
    }
  }

  void Summarise() {
    if (report_.trials == 0)
      throw UsageError("the recordings have no module in common whose tensors can be compared");
    if (report_.passed()) {
      if (auto missing = FindMissingGradient(actual_, expected_))
        report_.findings.push_back(std::move(*missing));
    }
    if (report_.passed()) RequireCoverage(actual_, expected_, coverage_);
    for (const Moment& moment : expected_.moments()) {
      if (moment.kind == Kind::kEnter && actual_.Find(moment.key) == nullptr)
        unpaired_.insert(moment.module);
    }
    report_.tried.push_back(fmt::format(
        "{} against {}: {} in {} of modules{}", Count(actual_.ranks(), "rank"), expected_.ranks(),
        Count(report_.trials, "tensor"), Count(std::ssize(report_.depths), "call"),
        !coverage_.gradients.empty() ? ", with gradients"
        : has_seen_gradients_        ? ", with gradients of activations alone"
                                     : ""));
    const auto note = [&](const std::set<std::string>& modules, std::string_view what) {
      if (!modules.empty())
        report_.not_tried.push_back(
            fmt::format("{}: {}", what, JoinSome({modules.begin(), modules.end()}, 3)));
    };
    note(unpaired_, "calls that only one side has");
    if (report_.passed())
      note(UncomparedGradients(expected_, coverage_),
           "gradients that the actual run has no match for");
    note(unjoined_, "tensors whose pieces fit no known layout");
    note(excused_,
         "the inside of modules whose outputs agree although what their children see does not");
    for (const auto& [side, recording] :
         {std::pair{"actual", &actual_}, {"expected", &expected_}}) {
      if (!recording->cut_short().empty())
        report_.not_tried.push_back(
            fmt::format("the rest of the {} run: {}", side, recording->cut_short()));
    }
    if (report_.passed() && !options_.rtol)
      report_.not_tried.push_back(fmt::format(
          "faults under {:.2g}% of a row at the deepest module, which rounding could hide",
          100 * LimitIn(-1).typical));
  }

  const DiffOptions& options_;
  Progress& progress_;
  const Recording actual_;
  const Recording expected_;
  const std::vector<Moment>& moments_;
  Joiner joiner_;
  Blamer blamer_;
  CheckReport report_;
  Coverage coverage_;

  double allowance_ = 0;
  Distance level_;                // The largest error that has been taken for rounding.
  std::vector<Distance> inside_;  // The same since each entry, inputs included.
  double factor_ = 1;             // Of the actual gradients over the expected ones.
  std::vector<const Moment*> unreduced_;
  std::optional<const Moment*> unreduced_gradient_;
  int64_t excused_until_ = -1;
  bool is_looking_ahead_ = false;
  bool has_seen_gradients_ = false;
  bool has_only_parameter_findings_ = false;
  std::set<std::string> unpaired_, unjoined_, excused_;
};

}  // namespace

CheckReport DiffRecordings(const DiffOptions& options, Progress& progress) {
  return Walk(options, progress).Run();
}

}  // namespace heddle::check
