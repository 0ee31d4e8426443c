#include "heddle/fix/branch.h"

#include <algorithm>
#include <atomic>

#include "heddle/fix/explanation.h"

namespace heddle::fix {

void Branch::Rank(const Loader& loader, Trace trace) {
  source_ = std::make_unique<Source>(text_, loader.program().language(), loader.entries(),
                                     std::move(trace));
  candidates_ = RankCandidates(*source_, clues_);
  for (const Candidate& candidate : candidates_) waiting_.push_back(&candidate);
}

void Branch::CompileAhead(Loader& loader, Deadline deadline) {
  if (loader.program().language() == syntax::Language::kPython) return;
  Rank(loader, {});
  std::vector<syntax::Edits> edits(1);
  for (const Candidate* candidate : Choose(loader.batch(), HUGE_VAL))
    edits.push_back(candidate->edits);
  loader.CompileAhead(*source_, edits, deadline);
}

Trace Branch::Observe() const {
  Trace trace;
  const std::deque<Example>& all = examples_->all();
  std::vector<const Example*> failing = screen_->Failing();
  if (failing.empty() && !all.empty()) failing.push_back(&all[0]);
  // The larger example comes first, since its sizes can be told apart.
  for (auto example = failing.rbegin(); example != failing.rend(); ++example)
    trace.failing_lines.merge(loader_->Observe(text_, **example, trace));
  if (const Example* passing = screen_->Passing())
    trace.passing_lines = loader_->Observe(text_, *passing, trace);
  const auto forward = std::ranges::find_if(all, [&](const Example& example) {
    return !example.is_backward() && failing[0]->is_backward();
  });
  if (forward != all.end()) trace.forward_lines = loader_->Observe(text_, *forward, trace);
  return trace;
}

void Branch::Open(Loader& loader, const Examples& examples) {
  if (screen_) return;
  loader_ = &loader;
  examples_ = &examples;
  screen_ = std::make_unique<Screen>(examples, steps_.empty());
  UpdateScreen(Source(text_, loader.program().language(), loader.entries(), {}));
  if (!source_) Rank(loader, Observe());
  // A fault that only a sanitizer or a huge shape shows lets every harmless edit through the
  // screen. The clues must then choose which get a full check.
  if (screen_->Failing().empty()) {
    for (Candidate& candidate : candidates_) candidate.surprise = candidate.cost;
  }
}

void Branch::UpdateScreen(const Source& source) {
  if (screen_->IsUpToDate()) return;
  loader_->ForEach(source, std::vector<syntax::Edits>(1), Deadline::Never(),
                   [&](size_t, harness::WorkerKernel& kernel) { screen_->Update(kernel); });
}

std::vector<const Candidate*> Branch::Choose(size_t count, double surprise) const {
  // A few edits that happen to change nothing would otherwise bury their statement's likeliest one.
  constexpr size_t kOneInHeedless = 4;
  std::vector<const Candidate*> taken;
  std::vector<std::pair<double, const Candidate*>> scored;
  for (const Candidate* candidate : waiting_) {
    if (candidate->surprise >= surprise) continue;
    if (taken.size() < count / kOneInHeedless) {
      taken.push_back(candidate);
    } else if (surprise == HUGE_VAL || !evidence_.IsIdle(candidate->statement)) {
      scored.emplace_back(candidate->cost + evidence_.CostOf(*candidate), candidate);
    }
  }
  // Until a statement's first edits have run, its further ones wait for those of the others.
  constexpr double kCostOfCrowding = 0.3;
  std::ranges::sort(scored);
  std::map<int, int> crowd;
  for (auto& [cost, candidate] : scored) {
    if (!evidence_.Knows(candidate->statement))
      cost += kCostOfCrowding * crowd[candidate->statement.id()]++;
  }
  count = std::min(count - taken.size(), scored.size());
  std::ranges::partial_sort(scored, scored.begin() + count);
  for (size_t i = 0; i < count; ++i) taken.push_back(scored[i].second);
  return taken;
}

std::vector<const Candidate*> Branch::Take(size_t count, double surprise) {
  std::vector<const Candidate*> taken = Choose(count, surprise);
  const std::set<const Candidate*> gone(taken.begin(), taken.end());
  std::erase_if(waiting_, [&](const Candidate* one) { return gone.contains(one); });
  taken_ += taken.size();
  return taken;
}

std::vector<const Candidate*> Branch::Simplifications(const Candidate& candidate) const {
  std::vector<const Candidate*> simpler;
  const Node changed = source_->tree().At(candidate.edits[0].span);
  const Node whole = Binary(changed) ? changed : changed.parent();
  if (candidate.kind != Kind::kOperator || !Binary(whole).Is("+", "-", "*", "/", "//"))
    return simpler;
  for (const Candidate& other : candidates_) {
    if ((other.kind == Kind::kDrop || other.kind == Kind::kPlusOne) &&
        Bare(source_->tree().At(other.edits[0].span)) == whole &&
        other.edits[0].replacement.bytes().size() < whole.span().size())
      simpler.push_back(&other);
  }
  return simpler;
}

std::vector<Branch::Tried> Branch::Try(std::vector<const Candidate*> candidates,
                                       Deadline deadline) {
  UpdateScreen(*source_);
  std::ranges::stable_sort(candidates, {}, &Candidate::surprise);
  std::vector<syntax::Edits> edits;
  for (const Candidate* candidate : candidates) edits.push_back(candidate->edits);
  std::vector<Tried> tried(candidates.size());
  std::atomic<size_t> a_passing_one = candidates.size();
  loader_->ForEach(*source_, edits, deadline, [&](size_t index, harness::WorkerKernel& kernel) {
    if (index > a_passing_one) {
      tried[index] = {candidates[index], {.passes = true}, true};
      return;
    }
    tried[index] = {candidates[index], screen_->Try(kernel)};
    if (tried[index].result.passes && !tried[index].result.has_stray_load) a_passing_one = index;
  });
  std::erase_if(tried, [](const Tried& one) { return one.candidate == nullptr; });
  for (const Tried& one : tried) {
    if (!one.is_deferred) evidence_.Note(*source_, *one.candidate, one.result);
  }
  return tried;
}

bool Branch::Passes(const syntax::Edits& edits) {
  UpdateScreen(*source_);
  bool passes = false;
  loader_->ForEach(
      *source_, {&edits, 1}, Deadline::Never(),
      [&](size_t, harness::WorkerKernel& kernel) { passes = screen_->Try(kernel).passes; });
  return passes;
}

std::vector<Step> Branch::StepsTo(const Candidate& candidate) const {
  std::vector<Step> steps = steps_;
  steps.push_back({text_, Apply(source_->tree().text(), candidate.edits).bytes(),
                   Explain(*source_, candidate), candidate.surprise, candidate.retunes});
  const Node function = FunctionOf(candidate.statement);
  const bool has_other_paths = std::ranges::any_of(function.Subtree(), [&](Node node) {
    return node.Is("expression_statement", "return_statement") && !node.first().Is("string") &&
           !source_->HasRun(node);
  });
  if (has_other_paths) steps.back().function_with_other_paths = function["name"].text();
  return steps;
}

bool Branch::FailsLatest() {
  UpdateScreen(*source_);
  return screen_->Fails(examples_->all().back());
}

}  // namespace heddle::fix
