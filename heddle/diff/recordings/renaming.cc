#include "heddle/diff/recordings/renaming.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "heddle/core/text.h"
#include "heddle/kernels/copy.h"

namespace heddle::diff {
namespace {

constexpr std::string_view kFirstModel = "(model)";
// Two summaries of the same weights differ by the rounding of their sums. That of a GPU's
// sum of bf16 is far larger than that of a norm.
constexpr double kNormSlack = 1e-5;
constexpr double kSumSlack = 2e-2;

using Parts = std::vector<std::string>;
// From the first parts of a name to what they are in the other run.
using Rules = std::map<Parts, Parts>;

Parts PartsOf(const std::string& module) {
  if (module == kFirstModel) return {};
  const std::vector<std::string_view> parts = Split(module, ".");
  return {parts.begin(), parts.end()};
}

std::string NameOf(const Parts& parts) {
  return parts.empty() ? std::string(kFirstModel) : Join(parts, ".");
}

bool IsIndex(const std::string& part) {
  constexpr size_t kMostDigits = 9;
  return !part.empty() && part.size() <= kMostDigits &&
         std::ranges::all_of(part, [](unsigned char letter) { return std::isdigit(letter); });
}

bool IsLaterModel(const Parts& parts) { return !parts.empty() && parts[0].starts_with("(model "); }

void Rename(RankLog& log, const std::function<Parts(const Parts&)>& rule) {
  std::map<std::string, std::string> known;
  const auto apply = [&](std::string& name) {
    const auto [found, is_new] = known.try_emplace(name);
    if (is_new) found->second = NameOf(rule(PartsOf(name)));
    name = found->second;
  };
  for (Event& event : log.events) {
    if (event.moment.kind != Moment::Kind::kReduction) apply(event.moment.module);
    for (Use& use : event.moment.uses) apply(use.module);
  }
  std::set<std::vector<Shard>*> tables;
  for (const auto* steps : {&log.starts, &log.steps}) {
    for (const StepLog& step : *steps) tables.insert(step.shards.get());
  }
  for (std::vector<Shard>* table : tables) {
    for (Shard& shard : *table) {
      for (ParameterName& name : shard.names) apply(name.first);
    }
  }
}

std::set<ParameterName> ParametersOf(const RankLog& log) {
  std::set<ParameterName> names;
  for (const StepLog& start : log.starts) {
    for (const Shard& shard : *start.shards) names.insert(shard.names.begin(), shard.names.end());
  }
  return names;
}

// The chunks of an interleaved pipeline are several models on a rank, each with other layers of
// what `whole` holds as one.
void MergeChunks(RankLog& log, const std::set<ParameterName>& whole) {
  const std::set<ParameterName> own = ParametersOf(log);
  std::map<std::string, bool> is_chunk;
  for (const ParameterName& name : own) {
    const Parts parts = PartsOf(name.first);
    if (!IsLaterModel(parts)) continue;
    const ParameterName bare{NameOf({parts.begin() + 1, parts.end()}), name.second};
    is_chunk.try_emplace(parts[0], true).first->second &=
        !own.contains(bare) && whole.contains(bare);
  }
  Rename(log, [&](const Parts& parts) {
    const bool is_in_chunk = IsLaterModel(parts) && is_chunk[parts[0]];
    return Parts(parts.begin() + (is_in_chunk ? 1 : 0), parts.end());
  });
}

struct Weight {
  ParameterName name;
  Shape shape;
  double norm, sum;

  bool Equals(const Weight& other) const {
    return shape == other.shape && name.second == other.name.second &&
           std::abs(norm - other.norm) <= kNormSlack * norm &&
           std::abs(sum - other.sum) <= kSumSlack * norm;
  }
};

// Those that a rank holds whole.
std::vector<Weight> WeightsOf(const RankLog& log) {
  std::vector<Weight> weights;
  for (const StepLog& start : log.starts) {
    const std::vector<double> summary = ToValues(start.summary->Load());
    for (size_t row = 0; row < start.shards->size(); ++row) {
      const Shard& shard = (*start.shards)[row];
      if (shard.form.shape != shard.form.whole()) continue;
      for (const ParameterName& name : shard.names)
        weights.push_back({name, shard.form.shape, summary[2 * row], summary[2 * row + 1]});
    }
  }
  return weights;
}

// Of the module of each weight that has exactly one equal in `whole`.
std::map<Parts, Parts> MatchModules(const RankLog& log, const std::vector<Weight>& whole) {
  std::map<Parts, Parts> matches;
  for (const Weight& weight : WeightsOf(log)) {
    std::set<std::string> modules;
    for (const Weight& other : whole) {
      if (weight.Equals(other)) modules.insert(other.name.first);
    }
    if (modules.size() == 1) matches[PartsOf(weight.name.first)] = PartsOf(*modules.begin());
  }
  return matches;
}

// If layers.0.up is layers.2.up, then layers.0 is layers.2.
Rules RulesFrom(const std::map<Parts, Parts>& matches) {
  Rules rules;
  for (auto [own, other] : std::vector<std::pair<Parts, Parts>>(matches.begin(), matches.end())) {
    const bool is_renamed = own != other;
    rules[own] = other;
    while (is_renamed && own.size() > 1 && other.size() > 1 && own.back() == other.back()) {
      own.pop_back();
      other.pop_back();
      rules.emplace(own, other);
    }
  }
  return rules;
}

Parts Apply(const Rules& rules, const Parts& name) {
  const auto joined = [&](Parts head, size_t length) {
    head.insert(head.end(), name.begin() + static_cast<int64_t>(length), name.end());
    return head;
  };
  if (name.empty() && rules.contains(name)) return rules.at(name);
  for (size_t length = name.size(); length > 0; --length) {
    const Parts head(name.begin(), name.begin() + static_cast<int64_t>(length));
    if (const auto rule = rules.find(head); rule != rules.end())
      return joined(rule->second, length);
    // A layer without telling weights, such as an activation, has moved as its neighbours have.
    std::set<Parts> moved;
    for (const auto& [own, other] : rules) {
      if (own.size() != length || other.empty() ||
          !std::equal(own.begin(), own.end() - 1, head.begin()))
        continue;
      if (!IsIndex(head.back()) || !IsIndex(own.back()) || !IsIndex(other.back())) continue;
      Parts place = other;
      place.back() =
          std::to_string(std::stoi(head.back()) + std::stoi(other.back()) - std::stoi(own.back()));
      moved.insert(place);
    }
    if (moved.size() == 1) return joined(*moved.begin(), length);
  }
  // What else a chunk holds keeps its name in the whole model.
  const auto has_left_it = [&](const auto& rule) {
    return !rule.first.empty() && rule.first[0] == name[0] && !IsLaterModel(rule.second);
  };
  return IsLaterModel(name) && std::ranges::any_of(rules, has_left_it) ? joined({}, 1) : name;
}

std::set<ParameterName> AllParametersOf(const Logs& logs) {
  std::set<ParameterName> names;
  for (const RankLog& log : logs.ranks) names.merge(ParametersOf(log));
  return names;
}

}  // namespace

void MatchNames(Logs& actual, Logs& expected) {
  const bool is_actual_finer = actual.ranks.size() >= expected.ranks.size();
  Logs& finer = is_actual_finer ? actual : expected;
  const Logs& coarser = is_actual_finer ? expected : actual;
  const std::set<ParameterName> names = AllParametersOf(coarser);
  const std::vector<Weight> weights = WeightsOf(coarser.ranks[0]);
  if (ParametersOf(coarser.ranks[0]) != names) return;
  for (RankLog& log : finer.ranks) {
    MergeChunks(log, names);
    // A rank that has every name holds the whole model, and other weights there are a fault.
    if (std::ranges::includes(ParametersOf(log), names)) continue;
    const Rules rules = RulesFrom(MatchModules(log, weights));
    Rename(log, [&](const Parts& name) { return Apply(rules, name); });
  }
}

}  // namespace heddle::diff
