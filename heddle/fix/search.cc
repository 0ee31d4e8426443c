#include "heddle/fix/search.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "heddle/core/random.h"
#include "heddle/core/text.h"
#include "heddle/fix/patch.h"

namespace heddle::fix {
namespace {

constexpr size_t kMostEdits = 3;
// An edit is followed up if it leaves less than this share of the badness. Two faults may each
// spoil every element, so one that looks right by itself is followed up without such progress.
constexpr double kMostRemaining = 0.9;
constexpr double kCostThatLooksRight = 0;
// As many candidates as opening a branch takes the time of.
constexpr double kCostOfBranch = 40;
// A branch that has tried this many in vain gets half of its share.
constexpr double kCandidatesToTire = 1000;
// A batch is half as large as all before it, and up to this many times the loader's first.
constexpr size_t kLargestBatch = 8;
// Once a candidate passes, plainer ones are tried: twice as many for each such step of its
// surprise.
constexpr double kSurprisePerDoubling = 2;
// Several edits face no more rivals than one with this surprise, so that two faults stay quick.
constexpr double kMostSurpriseOfSeveral = 12;
// A smaller difference in surprise is a matter of taste.
constexpr double kNoticeable = 0.25;
constexpr double kSurpriseOfStrayLoad = 5;
constexpr size_t kMostObjections = 3;

bool Retunes(const std::vector<Step>& steps) { return std::ranges::any_of(steps, &Step::retunes); }

double SurpriseOf(const Branch::Tried& tried) {
  return tried.candidate->surprise + (tried.result.has_stray_load ? kSurpriseOfStrayLoad : 0);
}

std::list<Branch> FirstBranch(Loader& loader, const Clues& clues, Deadline deadline) {
  std::list<Branch> branches;
  branches.emplace_back(loader.program().text(), std::vector<Step>(), 1, clues)
      .CompileAhead(loader, deadline);
  return branches;
}

}  // namespace

Search::Search(check::Checker& checker, const check::Verdict& verdict, std::vector<Example> failing,
               Loader& loader, const Clues& clues, Deadline deadline, Progress& progress,
               FixReport& report)
    : checker_(checker),
      loader_(loader),
      deadline_(deadline),
      progress_(progress),
      report_(report),
      original_(loader.program().text(), loader.program().language(), loader.entries(), {}),
      audit_(checker, *verdict.signature, loader),
      bypass_(loader),
      branches_(FirstBranch(loader, clues, deadline)),
      examples_(checker, verdict, std::move(failing), loader, original_) {
  branches_.front().Open(loader, examples_);
}

std::vector<Step> Search::Run() {
  while (Branch* branch = deadline_.expired() ? nullptr : ChooseBranch()) {
    branch->Open(loader_, examples_);
    const bool is_first = branches_.front().taken() == 0;
    std::vector<Branch::Tried> passing =
        Screen(*branch, branch->Take(is_first ? loader_.batch() : BatchNear(branch->taken() / 2)));
    std::vector<Step> steps = PickRepair(*branch, std::move(passing));
    if (!steps.empty()) return WithoutNeedless(std::move(steps));
  }
  return {};
}

// The original gets at least about half of the time, and the others less the less they have
// achieved.
Branch* Search::ChooseBranch() {
  std::vector<Branch*> others;
  for (Branch& branch : branches_) {
    if (!branch.steps().empty() && !branch.is_exhausted()) others.push_back(&branch);
  }
  std::ranges::stable_sort(others, {}, &Branch::remaining);
  Branch* best = branches_.front().is_exhausted() ? nullptr : &branches_.front();
  double least = best != nullptr ? static_cast<double>(best->taken()) : HUGE_VAL;
  for (size_t rank = 0; rank < others.size(); ++rank) {
    const double share = std::pow(1.0 + static_cast<double>(rank), 2) *
                         (0.5 + 2 * others[rank]->remaining()) *
                         (1 + static_cast<double>(others[rank]->taken()) / kCandidatesToTire);
    const double used = (static_cast<double>(others[rank]->taken()) + kCostOfBranch) * share;
    if (used >= least) continue;
    least = used;
    best = others[rank];
  }
  return best;
}

// Returns those that pass.
std::vector<Branch::Tried> Search::Screen(Branch& branch,
                                          const std::vector<const Candidate*>& candidates) {
  progress_.Status(fmt::format("trying edits {} and up", report_.candidates + 1));
  const double start = Now();
  std::vector<Branch::Tried> tried = branch.Try(candidates, deadline_);
  progress_.Detail(fmt::format("edit {}: {} of {} loaded, and ran in {:.1f} s",
                               branch.steps().size() + 1, tried.size(),
                               Count(std::ssize(candidates), "candidate"), Now() - start));
  report_.candidates += std::ranges::count(tried, false, &Branch::Tried::is_deferred);
  std::ranges::stable_sort(tried, {}, SurpriseOf);
  for (const auto& [candidate, result, _] : tried) {
    const bool helps = result.remaining < kMostRemaining || candidate->cost <= kCostThatLooksRight;
    if (result.is_harmless && !result.passes && helps && !candidate->retunes)
      Grow(branch, *candidate, result.remaining, branch.clues());
  }
  std::erase_if(tried, [](const Branch::Tried& one) { return !one.result.passes; });
  return tried;
}

std::vector<Branch::Tried> Search::ScreenAgain(Branch& branch,
                                               const std::vector<Branch::Tried>& passing) {
  std::vector<const Candidate*> candidates;
  for (const Branch::Tried& one : passing) candidates.push_back(one.candidate);
  report_.candidates -= std::ranges::count(passing, false, &Branch::Tried::is_deferred);
  return Screen(branch, candidates);
}

void Search::Grow(const Branch& parent, const Candidate& candidate, double remaining,
                  const Clues& clues) {
  if (parent.steps().size() + 1 == kMostEdits) return;
  // Edits of one statement that leave the same badness are most likely the same in other words.
  const std::string key = fmt::format("{} {} {:.3f}", static_cast<const void*>(&parent),
                                      candidate.statement.id(), remaining);
  if (!grown_.insert(key).second) return;
  std::vector<Step> steps = parent.StepsTo(candidate);
  progress_.Detail(
      fmt::format("{:.2f} of the fault remains: {}", remaining, steps.back().explanation));
  // A surprising edit that helps is more often a second fault that cancels the first.
  constexpr double kDoubtPerSurprise = 0.12;
  const double doubt = kDoubtPerSurprise * std::max(candidate.surprise, 0.0);
  const double left =
      parent.steps().empty() ? remaining : (remaining + parent.remaining()) / 2 + 0.1;
  std::string text = steps.back().after;
  branches_.emplace_back(std::move(text), std::move(steps), left + doubt, clues);
}

std::vector<Step> Search::PickRepair(Branch& branch, std::vector<Branch::Tried> passing) {
  size_t rivals = 0;
  std::set<const Candidate*> simplified;
  while (!passing.empty()) {
    std::ranges::stable_sort(passing, {}, SurpriseOf);
    if (passing[0].is_deferred) {
      passing = ScreenAgain(branch, passing);
      continue;
    }
    const double surprise = SurpriseOf(passing[0]);
    if (static_cast<double>(rivals) < RivalsOf(surprise)) {
      const std::vector<const Candidate*> plainer =
          branch.Take(BatchNear(rivals), surprise - kNoticeable);
      rivals += plainer.size();
      if (!plainer.empty() && !deadline_.expired()) {
        std::ranges::copy(Screen(branch, plainer), std::back_inserter(passing));
        continue;
      }
    }
    // An operand that may as well be added as taken away is not needed at all.
    if (const auto simpler = branch.Simplifications(*passing[0].candidate);
        !simpler.empty() && simplified.insert(passing[0].candidate).second) {
      std::vector<Branch::Tried> found = Screen(branch, simpler);
      std::erase_if(found, [](const Branch::Tried& one) { return one.is_deferred; });
      passing.insert(passing.begin(), found.begin(), found.end());
    }
    const Candidate& best = *passing[0].candidate;
    passing.erase(passing.begin());
    std::vector<Step> steps = branch.StepsTo(best);
    progress_.Detail(fmt::format("after {}, with a surprise of {:.1f}: {}",
                                 Count(report_.candidates, "candidate"), surprise,
                                 steps.back().explanation));
    if (std::vector<Step> single = SingleRival(steps); !single.empty()) return single;
    std::optional<check::Verdict> verdict;
    if (IsRepair(steps.back().after, Retunes(steps), verdict)) return steps;
    if (!verdict) branch.Discount(best);
    if (deadline_.expired()) break;
    if (!verdict) continue;
    examples_.Add(FailingExamples(*verdict, checker_.device()));
    // What it fails, the text before it has failed too, so a second fault has come to light.
    constexpr double kRemainingOfSecondFault = 0.1;
    if (!verdict->report.passed() && branch.FailsLatest()) {
      Clues clues(*verdict, checker_.signature());
      clues.hints = branch.clues().hints;
      Grow(branch, best, kRemainingOfSecondFault, clues);
    }
    passing = ScreenAgain(branch, passing);
  }
  return {};
}

size_t Search::BatchNear(size_t size) const {
  return std::clamp(size, loader_.later_batch(), kLargestBatch * loader_.batch());
}

double Search::RivalsOf(double surprise) const {
  return static_cast<double>(loader_.batch()) * std::exp2((surprise - 1) / kSurprisePerDoubling);
}

// Two surprising edits more often get round one fault than repair two.
std::vector<Step> Search::SingleRival(const std::vector<Step>& steps) {
  if (steps.size() == 1) return {};
  double surprise = 0;
  for (const Step& step : steps) surprise += std::max(step.surprise, 0.0);
  Branch& original = branches_.front();
  const double rivals = RivalsOf(std::min(surprise, kMostSurpriseOfSeveral));
  while (static_cast<double>(original.taken()) < rivals && !deadline_.expired()) {
    const std::vector<const Candidate*> plainer =
        original.Take(BatchNear(original.taken() / 2), surprise);
    if (plainer.empty()) break;
    std::vector<Step> single = PickRepair(original, Screen(original, plainer));
    if (!single.empty()) return single;
  }
  return {};
}

bool Search::IsRepair(const std::string& text, bool retunes,
                      std::optional<check::Verdict>& verdict) {
  const Program& program = loader_.program();
  if (const std::string reach =
          WhyOutOfScope(program.text(), text, program.language(), loader_.entries());
      !reach.empty()) {
    NoteObjection(reach);
    return false;
  }
  std::vector<const Example*> all;
  for (const Example& example : examples_.all()) all.push_back(&example);
  bool passes = false;
  std::optional<std::string> bypassed;
  // Each waits for a compiler.
  ForEachOnLanes(2, 2, Deadline::Never(), [&](size_t, size_t task) {
    if (task == 0) passes = PassesInFull(text, retunes, verdict);
    if (task == 1) bypassed = bypass_.Bypassed(text, branches_.front().Failing(), all);
  });
  if (passes && bypassed)
    NoteObjection(fmt::format(
        "it only steers round the code from `{}` on, which may hold the fault", *bypassed));
  if (!passes || bypassed) return false;
  report_.tried = audit_.tried();
  report_.not_tried = audit_.not_tried();
  if (!bypass_.HasFollowed(text))
    report_.not_tried.emplace_back("whether the patch only steers round the faulty code");
  return true;
}

// As the user would build it, and with a seed, and so random shapes, that the search never saw.
bool Search::PassesInFull(const std::string& text, bool retunes,
                          std::optional<check::Verdict>& verdict) {
  progress_.Status("checking a repair in full");
  try {
    const std::unique_ptr<harness::WorkerKernel> kernel = loader_.Open(text);
    NoNewRefusals patched(*kernel, checker_.kernel());
    check::Verdict full =
        checker_.JudgeOther(patched, RandomWord(checker_.request().seed, ++full_checks_) >> 1);
    if (!full.report.passed()) {
      progress_.Detail("the full check finds: " + full.report.findings[0].summary);
      verdict = std::move(full);
      return false;
    }
    progress_.Status("looking for harm in a repair");
    const std::optional<Objection> objection = audit_.Object(patched, text, retunes);
    if (!objection) return true;
    NoteObjection(objection->reason);
    if (objection->trial) {
      verdict.emplace().signature = &audit_.signature();
      verdict->reproductions.push_back({.trial = *objection->trial, .smallest = *objection->trial});
    }
  } catch (const UsageError& error) {
    progress_.Detail(error.what());
  }
  return false;
}

// A later edit may have made an earlier one needless.
std::vector<Step> Search::WithoutNeedless(std::vector<Step> steps) {
  for (size_t i = steps.size() - 1; i-- > 0;) {
    const std::optional<std::string> lean =
        Revert(steps[i].before, steps[i].after, steps.back().after);
    if (!lean) continue;
    const syntax::Edits whole{{{0, original_.tree().text().size()}, *lean}};
    std::optional<check::Verdict> verdict;
    if (!branches_.front().Passes(whole) || !IsRepair(*lean, Retunes(steps), verdict)) continue;
    steps.erase(steps.begin() + static_cast<ptrdiff_t>(i));
    steps.back().after = *lean;
  }
  return steps;
}

void Search::NoteObjection(const std::string& reason) {
  // The user may know better, and should not have to wait for the end of the budget to hear of it.
  if (report_.rejected.empty()) {
    progress_.Notice(fmt::format(
        "A patch passed the check, and was turned down: {}. The search goes on.", OneLine(reason)));
  } else {
    progress_.Detail("turned down: " + reason);
  }
  if (report_.rejected.size() < kMostObjections &&
      std::ranges::count(report_.rejected, reason) == 0)
    report_.rejected.push_back(reason);
}

}  // namespace heddle::fix
