#include "heddle/fix/examples.h"

#include <algorithm>
#include <cmath>

#include "heddle/check/pace.h"
#include "heddle/check/sweep.h"

namespace heddle::fix {
namespace {

// For the sweep's examples together. What is left out, the full check finds.
constexpr double kSweepSeconds = 1;
constexpr size_t kFewestOfSweep = 3;
// A trial with this many times the work of the sweep's first is too slow for a screen.
constexpr double kMostWork = 200;
constexpr double kMostWorkIfInterpreted = 20;

check::Trial Plain(check::Trial trial) {
  trial.assumed.clear();
  trial.buffers = {.guard_pages = trial.buffers.guard_pages,
                   .view = trial.buffers.view,
                   .delays_side_work = trial.buffers.delays_side_work};
  return trial;
}

// Then the check has taken a closer look at the tolerance, which is slow, and so must the screen.
bool IsNarrow(const check::Verdict& verdict) {
  constexpr double kNarrow = 100;
  return verdict.report.passed() ||
         std::ranges::any_of(verdict.report.findings, [](const Finding& finding) {
           const std::optional<BadElement>& worst = finding.bad.worst;
           return worst && std::abs(worst->actual - worst->expected) < kNarrow * worst->tolerance;
         });
}

bool IsAmong(const auto& examples, const check::Trial& trial) {
  return std::ranges::any_of(examples, [&](const Example& example) {
    const check::Trial& known = example.trial();
    return known.problem.sizes == trial.problem.sizes && known.inputs == trial.inputs &&
           known.buffers == trial.buffers &&
           known.problem.output_count == trial.problem.output_count &&
           known.problem.input_count() == trial.problem.input_count();
  });
}

}  // namespace

std::vector<Example> FailingExamples(const check::Verdict& verdict, Device& device) {
  std::vector<Example> failing;
  for (const auto which : {&check::Reproduction::smallest, &check::Reproduction::trial}) {
    for (const check::Reproduction& reproduction : verdict.reproductions) {
      const check::Trial trial = Plain(reproduction.*which);
      if (IsAmong(failing, trial)) continue;
      if (auto example = Example::Make(*verdict.signature, trial, device, true, IsNarrow(verdict)))
        failing.push_back(std::move(*example));
    }
  }
  return failing;
}

Examples::Examples(const check::Checker& checker, const check::Verdict& verdict,
                   std::vector<Example> failing, Loader& loader, const Source& original)
    : checker_(checker), loader_(loader), original_(original) {
  const check::Trial& last = verdict.reproductions.back().trial;
  if (verdict.reproductions.size() > 1 &&
      (!last.assumed.empty() || last.buffers != Plain(last).buffers))
    milestone_ = Example::Make(*verdict.signature, last, checker.device(), true);
  const bool aborts =
      std::ranges::any_of(verdict.reproductions, [](const check::Reproduction& one) {
        return one.symptom == check::Symptom::kAborted ||
               one.symptom == check::Symptom::kOutOfBounds;
      });
  const auto set_up = [&](harness::WorkerKernel& kernel) {
    for (const Example& example : failing) Keep(example, kernel);
    if (!failing.empty()) AddSmall(failing[0], kernel);
    if (!failing.empty() && kernel.abilities().takes_views) AddViews(failing.back(), kernel);
    if (milestone_)
      milestone_->Calibrate(kernel, loader.SecondsFor(*milestone_), loader.patience());
    // A repair of the backward pass must leave the forward one right.
    if (verdict.signature != &checker.signature()) AddSweep(checker.signature(), 1, kernel);
    AddSweep(*verdict.signature, std::string::npos, kernel);
  };
  while (!WithOriginal(set_up) || !(aborts || has_original_returned_)) {
    if (!loader.TryAnotherWay()) break;
    all_.clear();
    of_original_.clear();
  }
  if (all_.empty())
    throw UsageError(
        "an unedited copy of the kernel does not compile or run, so no edit of it can be tried");
}

void Examples::Add(std::vector<Example> failing) {
  WithOriginal([&](harness::WorkerKernel& kernel) {
    for (Example& example : failing) Keep(std::move(example), kernel);
  });
}

bool Examples::WithOriginal(const std::function<void(harness::WorkerKernel&)>& body) {
  bool has_loaded = false;
  loader_.ForEach(original_, std::vector<syntax::Edits>(1), Deadline::Never(),
                  [&](size_t, harness::WorkerKernel& kernel) {
                    if (!std::exchange(has_loaded, true)) body(kernel);
                  });
  return has_loaded;
}

void Examples::Keep(std::optional<Example> example, harness::WorkerKernel& original) {
  if (!example) return;
  Example::Result result =
      example->Calibrate(original, loader_.SecondsFor(*example), loader_.patience());
  if (result.end == harness::Outcome::End::kRefused && !example->has_failed()) return;
  original_strays_ = original_strays_ || result.has_stray_load;
  has_original_returned_ = has_original_returned_ || result.has_returned();
  all_.push_back(std::move(*example));
  // Calibrating on a wrong result changes which of its elements count as wrong.
  if (!result.has_returned() || !all_.back().has_failed())
    of_original_[&all_.back()] = std::move(result);
}

const Example::Result* Examples::ResultOfOriginal(const Example& example) const {
  const auto found = of_original_.find(&example);
  return found == of_original_.end() ? nullptr : &found->second;
}

// The sweep has views at one shape, at which the faulty code may not run. In dense tensors many
// strides are equal, so a patch with the wrong one would pass.
void Examples::AddViews(const Example& failing, harness::WorkerKernel& original) {
  using View = harness::BufferSetup::View;
  check::Trial trial = failing.trial();
  for (const View view : {View::kTransposed, View::kSliced}) {
    trial.buffers.view = view;
    Keep(Example::Make(failing.signature(), trial, checker_.device(), false), original);
  }
}

// The quickest examples that still tell one size from another: all sizes small, and each in turn
// as in the failing one.
void Examples::AddSmall(const Example& failing, harness::WorkerKernel& original) {
  constexpr int64_t kSmall[] = {2, 3, 2, 5};
  const ops::Signature& signature = failing.signature();
  const ops::Sizes& own = failing.trial().problem.sizes;
  std::vector<std::string> free;
  for (const ops::SizeSpec& size : signature.operation->spec().sizes) {
    if (!size.is_flag && signature.rule(size.name).is_free() && !signature.Follows(size))
      free.push_back(size.name);
  }
  for (size_t kept = 0;
       kept <= free.size() && !failing.trial().given && !failing.trial().seeks_races(); ++kept) {
    check::Trial trial = failing.trial();
    ops::Sizes sizes = own;
    for (size_t i = 0; i < free.size(); ++i) {
      const int64_t small = signature.rule(free[i]).Nearest(kSmall[i % std::size(kSmall)]);
      sizes[free[i]] = i == kept ? std::max(small, own.at(free[i])) : small;
    }
    signature.operation->RoundToValid(sizes);
    trial.problem = signature.At(sizes);
    if (signature.operation->WhyInvalid(trial.problem.sizes).empty() && !IsAmong(all_, trial))
      Keep(Example::Make(signature, trial, checker_.device(), false), original);
  }
}

void Examples::AddSweep(const ops::Signature& signature, size_t most,
                        harness::WorkerKernel& original) {
  std::vector<check::Trial> trials =
      check::PlanSweep(signature, checker_.kernel().abilities(), checker_.request(), MeshShape({1}),
                       checker_.device())
          .trials;
  check::Pace pace(signature, MeshShape({1}));
  for (check::Trial& trial : trials) {
    if (loader_.is_interpreted()) pace.Fit(trial);
  }
  const auto work = [&](const check::Trial& trial) {
    return signature.operation->Work(trial.problem.sizes);
  };
  const double most_work =
      work(trials[0]) * (loader_.is_interpreted() ? kMostWorkIfInterpreted : kMostWork);
  const Deadline enough = Deadline::After(kSweepSeconds);
  size_t count = 0;
  for (const check::Trial& trial : trials) {
    if (count == most || (enough.expired() && count >= kFewestOfSweep)) return;
    if (work(trial) > most_work || trial.seeks_races() || trial.buffers.delays_side_work ||
        IsAmong(all_, trial))
      continue;
    Keep(Example::Make(signature, trial, checker_.device(), false), original);
    ++count;
  }
}

}  // namespace heddle::fix
