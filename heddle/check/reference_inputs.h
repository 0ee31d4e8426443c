#pragma once

// The kinds of input for a user's reference. Nothing is known of the function, so each real
// argument meets in turn what real models produce.

#include "heddle/ops/operation.h"

namespace heddle::check {

struct InputKind {
  enum class Change : uint8_t { kNone, kLarge, kShifted, kRound, kMasked };

  std::string name;  // Such as "shifted w".
  Change change = Change::kNone;
  int role = -1;  // The input that it changes, or -1 for all.
  bool is_guessed = false;
};

std::vector<InputKind> InputKindsOf(const std::vector<ops::Role>& roles);

// Turns N(0, 1) draws into inputs of that kind.
void ApplyInputKind(const InputKind& kind, const ops::Problem& problem, ops::Inputs& draws);

// Whether a value is one of the round ones, which every type holds exactly.
bool IsRound(double value);

}  // namespace heddle::check
