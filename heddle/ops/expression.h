#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "heddle/core/error.h"

namespace heddle::ops {

// By name: batch, seq, causal and so on.
using Sizes = std::map<std::string, int64_t, std::less<>>;

// Text that cannot be read. `place` is the part of that text from there on, so that a caller can
// show where.
class SyntaxError : public UsageError {
 public:
  SyntaxError(const std::string& expected, std::string_view where)
      : UsageError(expected), place(where) {}

  std::string_view place;
};

// Integer arithmetic on sizes, with + - * / and parentheses, as in "32*g" or "h/2".
class Expression {
 public:
  // Throws SyntaxError.
  static Expression Parse(std::string_view text);

  // Without blanks.
  const std::string& text() const { return text_; }
  bool is_name() const { return kind_ == Kind::kName; }
  // The sizes that it uses, once each, in order of appearance.
  std::vector<std::string> Names() const;

  // A quotient is rounded towards zero. Throws UsageError for a division by 0 or an overflow.
  int64_t Evaluate(const Sizes& sizes) const;

  struct Division;
  std::vector<Division> Divisions() const;

  bool operator==(const Expression& other) const { return text_ == other.text_; }

 private:
  enum class Kind : uint8_t { kNumber, kName, kNegate, kAdd, kSubtract, kMultiply, kDivide };
  class Parser;

  Kind kind_ = Kind::kNumber;
  std::string text_;
  std::string name_;
  int64_t number_ = 0;
  std::vector<Expression> operands_;
};

struct Expression::Division {
  Expression dividend;
  Expression divisor;
};

}  // namespace heddle::ops
