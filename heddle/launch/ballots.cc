#include "heddle/launch/ballots.h"

#include <algorithm>

#include "heddle/comm/board/verdict.h"

namespace heddle::launch {
namespace {

// Ballots that only some ranks ever join must not pile up.
constexpr size_t kMostTopics = 100'000;
constexpr size_t kLongestLead = 1'000;
constexpr double kSecondsForLateVotes = 0.5;

}  // namespace

void Ballots::Cast(const Vote& vote) {
  const auto lacks_it = [&](const Ballot& ballot) {
    return std::none_of(ballot.values.begin(), ballot.values.end(),
                        [&](const auto& value) { return value.member == vote.value.member; });
  };
  const auto [topic, is_new] = open_.try_emplace(vote.topic);
  if (is_new) topics_by_age_.push_back(vote.topic);
  std::deque<Ballot>& ballots = topic->second;
  auto ballot = std::find_if(ballots.begin(), ballots.end(), lacks_it);
  if (ballot == ballots.end()) {
    // Older ballots are still the ones to meet, so it is the newest that goes uncounted.
    if (ballots.size() >= kLongestLead) return;
    ballot = ballots.insert(ballot, {vote});
  }
  ballot->values.push_back(vote.value);
  if (ballot->values.size() == 2) compared_kinds_.insert(vote.kind);

  if (!disputed_ && (vote.is_confession || vote.value.call != ballot->values[0].call)) {
    ballot->is_disputed = true;
    closing_ = Deadline::After(kSecondsForLateVotes);
  }
  if (ballot->is_disputed) disputed_ = *ballot;
  if (std::ssize(ballot->values) >= vote.voters) ballots.erase(ballot);
  if (topics_by_age_.size() > kMostTopics) {
    open_.erase(topics_by_age_.front());
    topics_by_age_.pop_front();
  }
}

std::optional<JobFault> Ballots::Dispute(bool now) const {
  if (!disputed_) return std::nullopt;
  const Vote& first = disputed_->first;
  const std::vector<comm::Attendance>& values = disputed_->values;
  if (!now && !closing_.expired() && std::ssize(values) < first.voters) return std::nullopt;
  std::vector<int> blamed;
  for (const comm::Attendance& value : values) blamed.push_back(value.member);
  return comm::Accuse(first.kind, first.is_confession ? blamed : comm::OddOnes(values),
                      first.headline, values);
}

}  // namespace heddle::launch
