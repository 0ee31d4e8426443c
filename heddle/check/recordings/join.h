#pragma once

#include <deque>
#include <optional>

#include "heddle/check/recordings/distance.h"
#include "heddle/check/recordings/layouts.h"
#include "heddle/check/recordings/recording.h"

namespace heddle::check {

// One tensor of both recordings, with the actual one's pieces in their places.
struct Joined {
  Tensor expected;
  std::vector<Part> parts;  // Empty if the shapes cannot be fitted together.
  Distance distance;
  std::string description;
  // The pieces of a plain tensor had to be added up. That is right only if a reduction follows.
  bool is_unreduced = false;
  // A DTensor's placements say otherwise.
  bool belies_placements = false;
};

class Joiner {
 public:
  struct Aim {
    Distance limit;  // The search ends at the first way that comes within it.
    double floor = 0;
    double factor = 1;  // The actual values are divided by it.
    bool may_be_mean = false;
    bool is_thorough = true;
  };

  // Otherwise it gives the nearest way.
  Joined Join(const Pieces& actual, const Pieces& expected, const Aim& aim);

 private:
  Joined JoinTo(const Pieces& pieces, const std::vector<Tensor>& values, const Tensor& whole,
                const Aim& aim);

  std::deque<Arrangement> learnt_;  // The latest that were found by their values.
};

inline bool IsWithin(const Distance& distance, const Distance& limit) {
  return distance.typical <= limit.typical && distance.worst <= limit.worst;
}

}  // namespace heddle::check
