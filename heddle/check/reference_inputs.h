#pragma once

// The kinds of input for a user's reference. Nothing is known of the function, so each real
// argument meets in turn what real models produce.

#include "heddle/ops/operation.h"

namespace heddle::check {

struct InputKind {
  enum class Change : uint8_t {
    kNone,
    kLarge,
    kVeryLarge,
    kShifted,
    kVeryNegative,
    kRound,
    kMasked
  };

  std::string name;  // Such as "shifted w".
  Change change = Change::kNone;
  int role = -1;  // The input that it changes, or -1 for all.
  bool is_guessed = false;

  // In 16 bits, right kernels lose such values in ways that the reference does not show.
  bool needs_many_bits() const {
    return change == Change::kVeryLarge || change == Change::kVeryNegative;
  }
};

// Inputs with NaN in the slots that the reference does not read. Its worker finds those.
inline constexpr std::string_view kUnreadKind = "unread";

// `has_maker`: --make-inputs gives the values, and they are meant as they are.
std::vector<InputKind> InputKindsOf(const std::vector<ops::Role>& roles, bool has_maker,
                                    bool has_autograd);

// Turns N(0, 1) draws into inputs of that kind.
void ApplyInputKind(const InputKind& kind, const ops::Problem& problem, ops::Inputs& draws);

// 0 where an f64 value is one of the round ones, which every type holds exactly, and otherwise 1.
Tensor ZeroWhereRound(const Tensor& values);

}  // namespace heddle::check
