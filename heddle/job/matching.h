#pragma once

// Which calls of different ranks belong together, by their sequence numbers.

#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "heddle/job/job_state.h"

namespace heddle::job {

// The ranks' calls of one collective, or a send and its receive.
using Match = std::vector<const Call*>;

class Matching {
 public:
  // `state` must outlive this object. Throws Error unless it is valid.
  explicit Matching(const JobState& state);

  // The ranks that are not known to have made their part of `call`. A receive from any rank needs
  // only one of them.
  std::vector<int> MissingFrom(const Call& call) const;

  // Whether every rank that `call` needs has made its part.
  bool IsMatched(const Call& call) const;

  // The matches of two or more calls to which no further one will be added, since every other rank
  // has made its part or is unknown. Each group's are in order of their sequence numbers.
  std::vector<Match> FinalMatches() const;

 private:
  // Collectives have no sender, receiver or tag.
  struct Key {
    int group;
    int64_t sequence;
    int sender = -1;
    int receiver = -1;
    int tag = 0;

    auto operator<=>(const Key&) const = default;
  };

  // Nothing for a send or a receive that can have no partner in the state.
  static std::optional<Key> KeyOf(const Call& call);

  const JobState& state_;
  std::map<Key, Match> matches_;
  // For each group, its ranks in order, each with the sequence number of its latest collective.
  std::vector<std::vector<std::pair<int, int64_t>>> last_sequences_;
};

}  // namespace heddle::job
