#include "heddle/launch/value_checks.h"

#include <algorithm>

namespace heddle::launch {
namespace {

// Comparisons in which only some ranks ever take part must not pile up.
constexpr size_t kMostTopics = 100'000;
constexpr size_t kMostOpenOnATopic = 1'000;
// With more of the values in, the report can tell the odd ranks from the rest.
constexpr double kSecondsForLateRanks = 0.5;

}  // namespace

void ValueChecks::Add(const Sample& sample) {
  const auto lacks_this_rank = [&](const Comparison& comparison) {
    return std::ranges::count(comparison.values, sample.value.rank, &job::Activity::rank) == 0;
  };
  const auto [topic, is_new] = open_.try_emplace(sample.topic);
  if (is_new) topics_by_age_.push_back(sample.topic);
  std::deque<Comparison>& comparisons = topic->second;
  auto comparison = std::ranges::find_if(comparisons, lacks_this_rank);
  if (comparison == comparisons.end()) {
    // The other ranks' next samples belong to the oldest comparisons, so the newest is dropped.
    if (comparisons.size() >= kMostOpenOnATopic) return;
    comparison = comparisons.insert(comparison, {sample});
  }
  comparison->values.push_back(sample.value);
  if (comparison->values.size() == 2) compared_kinds_.insert(sample.kind);

  if (!failed_ && (sample.is_always_fault || sample.value.what != comparison->values[0].what)) {
    comparison->has_failed = true;
    late_ranks_ = Deadline::After(kSecondsForLateRanks);
  }
  if (comparison->has_failed) failed_ = *comparison;
  if (std::ssize(comparison->values) >= sample.ranks) comparisons.erase(comparison);
  if (topics_by_age_.size() > kMostTopics) {
    open_.erase(topics_by_age_.front());
    topics_by_age_.pop_front();
  }
}

std::optional<job::Fault> ValueChecks::AddCoincidence(const Sample& sample) {
  auto& by_rank = coincidences_[sample.topic];
  const bool is_new = by_rank.emplace(sample.value.rank, sample.value).second;
  if (!is_new || std::ssize(by_rank) != sample.ranks) return std::nullopt;
  std::vector<int> ranks;
  std::vector<job::Activity> values;
  for (const auto& [rank, value] : by_rank) {
    ranks.push_back(rank);
    values.push_back(value);
  }
  return job::MakeFault(sample.kind, ranks, sample.headline, values);
}

std::optional<job::Fault> ValueChecks::FirstFault(bool now) const {
  if (!failed_) return std::nullopt;
  const Sample& first = failed_->first;
  const std::vector<job::Activity>& values = failed_->values;
  if (!now && !late_ranks_.expired() && std::ssize(values) < first.ranks) return std::nullopt;
  std::vector<int> all;
  for (const job::Activity& value : values) all.push_back(value.rank);
  return job::MakeFault(first.kind, first.is_always_fault ? all : job::FindOutliers(values),
                        first.headline, values);
}

}  // namespace heddle::launch
