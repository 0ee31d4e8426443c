#include "heddle/job/matching.h"

#include <algorithm>

namespace heddle::job {

Matching::Matching(const JobState& state) : state_(state) {
  Validate(state);
  std::vector<std::map<int, int64_t>> by_rank;
  for (const Group& group : state.groups) {
    std::map<int, int64_t>& last = by_rank.emplace_back();
    for (size_t position = 0; position < group.ranks.size(); ++position)
      last[group.ranks[position]] =
          group.last_sequences.empty() ? 0 : group.last_sequences[position];
  }
  for (const Call& call : state.calls) {
    if (const std::optional<Key> key = KeyOf(call)) matches_[*key].push_back(&call);
    if (IsPointToPoint(call.kind)) continue;
    int64_t& last = by_rank[call.group][call.rank];
    last = std::max(last, call.sequence);
  }
  // Each waiting call reads its whole group, which is much quicker from an array.
  for (const auto& last : by_rank) last_sequences_.emplace_back(last.begin(), last.end());
}

std::optional<Matching::Key> Matching::KeyOf(const Call& call) {
  if (!IsPointToPoint(call.kind)) return Key{call.group, call.sequence};
  if (call.sequence == 0 || !call.peer) return std::nullopt;
  if (call.kind == CallKind::kSend)
    return Key{call.group, call.sequence, call.rank, *call.peer, call.tag};
  return Key{call.group, call.sequence, *call.peer, call.rank, call.tag};
}

bool Matching::IsMatched(const Call& call) const {
  if (!IsPointToPoint(call.kind)) return MissingFrom(call).empty();
  const std::optional<Key> key = KeyOf(call);
  return key && matches_.at(*key).size() > 1;
}

std::vector<int> Matching::MissingFrom(const Call& call) const {
  std::vector<int> missing;
  if (!IsPointToPoint(call.kind)) {
    for (const auto& [rank, last] : last_sequences_[call.group]) {
      if (last < call.sequence) missing.push_back(rank);
    }
  } else if (!call.peer) {
    missing = state_.groups[call.group].ranks;
    std::erase(missing, call.rank);
  } else if (!IsMatched(call)) {
    missing.push_back(*call.peer);
  }
  return missing;
}

std::vector<Match> Matching::FinalMatches() const {
  const auto is_unknown = [&](int rank) {
    return state_.ranks[rank].status == RankStatus::kUnknown;
  };
  std::vector<Match> final_matches;
  for (const auto& [key, match] : matches_) {
    if (match.size() > 1 && std::ranges::all_of(MissingFrom(*match[0]), is_unknown))
      final_matches.push_back(match);
  }
  return final_matches;
}

}  // namespace heddle::job
