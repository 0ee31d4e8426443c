#include "heddle/diff/recordings/step.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "heddle/compare/distance.h"
#include "heddle/kernels/copy.h"

namespace heddle::diff {
namespace {

// In the place of a norm. Any other negative number means that it is not known.
constexpr double kAbsent = -1;

std::optional<Summary> SummaryOf(double norm, std::optional<double> sum) {
  if (norm == kAbsent) return Summary{0, 0};
  return norm < 0 ? std::nullopt : std::optional(Summary{norm, sum});
}

// Schema 1 has whole gradients, and no summaries.
void SummariseWhole(Holding& holding) {
  holding.lacks_gradient = !holding.whole;
  if (!holding.whole) {
    holding.gradient = Summary();
  } else if (!holding.form.placed || holding.form.placed->partial.empty()) {
    const Tensor whole = holding.whole->Load();
    holding.gradient = {std::sqrt(compare::Dot(whole, whole))};
  }
}

void AddRank(const StepLog& log, const Aliases& aliases, Step& step) {
  const std::vector<double> numbers =
      log.summary ? ToValues(log.summary->Load()) : std::vector<double>();
  const int count = static_cast<int>(log.shards->size());
  for (int turn = 0; turn < count; ++turn) {
    const int index = log.summary ? count - 1 - turn : turn;
    const Shard& shard = (*log.shards)[index];
    Holding holding{.form = shard.form};
    if (log.wholes.contains(index)) holding.whole = log.wholes.at(index);
    if (shard.group >= 0 && shard.group < std::ssize(log.settings))
      holding.settings = &log.settings[shard.group];
    const size_t columns = numbers.size() / count;
    const auto row = std::span(numbers).subspan(index * columns, columns);
    if (row.empty()) SummariseWhole(holding);
    if (!row.empty()) holding.weight = SummaryOf(row[0], row[1]);
    if (row.size() > 2) {
      holding.unclipped = SummaryOf(row[2], std::nullopt);
      holding.gradient = SummaryOf(row[3], row[4]);
      holding.lacks_gradient = row[3] == kAbsent;
      holding.update = SummaryOf(row[5], row[6]);
    }
    const ParameterName& name = aliases.Of(shard.names[0]);
    if (!step.parameters.contains(name)) step.order.push_back(name);
    step.parameters[name].push_back(std::move(holding));
  }
}

// Where an optimizer is sharded, what the other ranks hold may be stale or unreduced.
void KeepOwners(Step& step) {
  const auto is_owned = [](const Holding& one) { return one.settings != nullptr; };
  const auto is_placed = [](const Holding& one) { return one.form.placed.has_value(); };
  for (auto& [name, holdings] : step.parameters) {
    if (std::ranges::any_of(holdings, is_placed)) std::erase_if(holdings, std::not_fn(is_placed));
    if (!std::ranges::any_of(holdings, is_owned)) continue;
    for (Holding& one : holdings) {
      if (is_owned(one) || NumElements(one.form.shape) == 0) continue;
      one.unclipped = one.gradient = std::nullopt;
      one.whole.reset();
      one.lacks_gradient = false;
    }
  }
}

// A whole copy of what a rank takes for the parameter, which may be a shard of unknown place.
struct Copy {
  std::vector<int> ranks;
  Shape shape;
  Summary value, weight;
};

void Add(const Summary& part, Summary& whole) {
  whole.norm = std::hypot(whole.norm, part.norm);
  whole.sum = whole.sum && part.sum ? std::optional(*whole.sum + *part.sum) : std::nullopt;
}

std::vector<Copy> CopiesOf(Holdings holdings, Quantity quantity) {
  std::erase_if(holdings, [&](const Holding& one) { return !(one.*quantity); });
  Pieces forms;
  std::vector<std::vector<size_t>> sets;
  for (const Holding& holding : holdings) {
    sets.push_back({forms.size()});
    forms.push_back(holding.form);
  }
  if (!forms.empty() && forms[0].placed) sets = WholeSets(forms);
  std::vector<Copy> copies;
  for (const std::vector<size_t>& set : sets) {
    Copy& copy = copies.emplace_back(Copy{{}, forms[set[0]].whole(), {0, 0}, {0, 0}});
    for (const size_t index : set) {
      const Holding& holding = holdings[index];
      if (copy.ranks.empty() || copy.ranks.back() != holding.form.rank)
        copy.ranks.push_back(holding.form.rank);
      Add(*(holding.*quantity), copy.value);
      Add(holding.weight.value_or(Summary{0, 0}), copy.weight);
    }
  }
  return copies;
}

double GapOfWeights(const Copy& a, const Copy& b) {
  return std::abs(a.weight.norm - b.weight.norm) +
         std::abs(a.weight.sum.value_or(0) - b.weight.sum.value_or(0));
}

// Of the shards with different weights; the others are replicas.
int64_t CountDistinctElements(const std::vector<Copy>& copies) {
  int64_t elements = 0;
  for (auto one = copies.begin(); one != copies.end(); ++one) {
    const auto is_twin = [&](const Copy& other) { return GapOfWeights(*one, other) == 0; };
    if (std::none_of(copies.begin(), one, is_twin)) elements += NumElements(one->shape);
  }
  return elements;
}

Summary NormOfShards(const std::vector<Copy>& copies, int64_t whole_elements) {
  Summary total;
  int64_t elements = 0;
  for (const Copy& copy : copies) {
    Add(copy.value, total);
    elements += NumElements(copy.shape);
  }
  const int64_t replicas = std::max<int64_t>(elements / std::max<int64_t>(whole_elements, 1), 1);
  return {total.norm / std::sqrt(replicas)};
}

}  // namespace

double Step::Loss() const {
  double sum = 0;
  for (const auto& [rank, own] : losses) sum = std::accumulate(own.begin(), own.end(), sum);
  return losses.empty() ? NAN : sum / static_cast<double>(losses.size());
}

int Step::MicroBatches() const {
  return losses.empty() ? 1 : static_cast<int>(losses.begin()->second.size());
}

std::map<int, bool> Step::Skips() const {
  bool has_overflowed = false;
  std::set<int> moved;
  for (const auto& [name, holdings] : parameters) {
    for (const Holding& one : holdings) {
      if (one.gradient && !std::isfinite(one.gradient->norm)) has_overflowed = true;
      if (one.update && one.update->norm != 0) moved.insert(one.form.rank);
    }
  }
  // A fused optimizer is called all the same, and then does nothing.
  std::map<int, bool> skips;
  for (const auto& [rank, is_called] : calls_optimizer)
    skips[rank] = !is_called || (has_overflowed && !moved.contains(rank));
  return skips;
}

void Aliases::Add(const Logs& logs) {
  for (const RankLog& log : logs.ranks) {
    for (const StepLog& start : log.starts) {
      for (const Shard& shard : *start.shards) {
        const ParameterName first = Of(shard.names[0]);
        for (const ParameterName& name : shard.names) first_.emplace(name, first);
      }
    }
  }
}

const ParameterName& Aliases::Of(const ParameterName& name) const {
  const auto found = first_.find(name);
  return found == first_.end() ? name : found->second;
}

size_t CountSteps(const Logs& logs) {
  size_t count = 0;
  for (const RankLog& log : logs.ranks) {
    if (!log.steps.empty()) count = std::min(count > 0 ? count : SIZE_MAX, log.steps.size());
  }
  return count;
}

Step LoadStep(const Logs& logs, size_t index, const Aliases& aliases) {
  Step step;
  for (const RankLog& rank_log : logs.ranks) {
    if (index >= rank_log.steps.size()) continue;
    const StepLog& log = rank_log.steps[index];
    step.number = log.number;
    if (log.summary) step.calls_optimizer[log.summary->rank] = !log.settings.empty();
    AddRank(log, aliases, step);
    if (log.losses) step.losses[log.losses->rank] = ToValues(log.losses->Load());
    if (log.norms) step.norms[log.norms->rank] = ToValues(log.norms->Load());
  }
  KeepOwners(step);
  return step;
}

Step LoadStart(const Logs& logs, const Aliases& aliases) {
  Step start;
  for (const RankLog& log : logs.ranks) {
    for (const StepLog& one : log.starts) AddRank(one, aliases, start);
  }
  KeepOwners(start);
  return start;
}

Pieces WholesOf(const Holdings& holdings) {
  Pieces wholes;
  for (const Holding& holding : holdings) {
    if (holding.whole) wholes.push_back(*holding.whole);
    if (!holding.whole && holding.gradient && NumElements(holding.form.shape) > 0) return {};
  }
  const bool has_holes = !wholes.empty() && wholes[0].placed && wholes[0].placed->partial.empty() &&
                         WholeSets(wholes).empty();
  return has_holes ? Pieces() : wholes;
}

std::string FullName(const ParameterName& name) {
  return name.first == "(model)" ? name.second : name.first + "." + name.second;
}

std::optional<double> NormOf(const Holdings& holdings, Quantity quantity) {
  const std::vector<Copy> copies = CopiesOf(holdings, quantity);
  if (copies.empty()) return std::nullopt;
  return NormOfShards(copies, CountDistinctElements(copies)).norm;
}

std::vector<SummaryPair> PairSummaries(const Holdings& actual, const Holdings& expected,
                                       Quantity quantity) {
  const std::vector<Copy> ours = CopiesOf(actual, quantity);
  const std::vector<Copy> theirs = CopiesOf(expected, quantity);
  std::vector<SummaryPair> pairs;
  if (ours.empty() || theirs.empty()) return pairs;
  for (size_t index = 0; index < ours.size(); ++index) {
    const Copy& own = ours[index];
    const Copy& other = ours.size() == theirs.size()
                            ? theirs[index]
                            : *std::ranges::min_element(theirs, {}, [&](const Copy& one) {
                                return GapOfWeights(own, one);
                              });
    if (own.shape != other.shape) break;
    pairs.push_back({own.ranks, own.value, other.value, NumElements(own.shape)});
  }
  if (pairs.size() == ours.size()) return pairs;
  const int64_t elements = std::max(CountDistinctElements(ours), CountDistinctElements(theirs));
  SummaryPair all{{}, NormOfShards(ours, elements), NormOfShards(theirs, elements), elements};
  for (const Copy& copy : ours)
    all.ranks.insert(all.ranks.end(), copy.ranks.begin(), copy.ranks.end());
  return {all};
}

}  // namespace heddle::diff
