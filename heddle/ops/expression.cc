#include "heddle/ops/expression.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <charconv>

namespace heddle::ops {

class Expression::Parser {
 public:
  explicit Parser(std::string_view text) : rest_(text) {}

  Expression ParseAll() {
    Expression whole = ParseSum();
    if (Next() != '\0' || !rest_.empty()) Fail("+, -, * or / is expected");
    return whole;
  }

 private:
  // Far above any real size, and it bounds the depth of every recursion.
  static constexpr int kMostOperands = 64;

  [[noreturn]] void Fail(const std::string& message) const { throw SyntaxError(message, rest_); }

  // The next character that is no blank, or 0.
  char Next() {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
    return rest_.empty() ? '\0' : rest_[0];
  }

  bool Take(char sign) {
    if (Next() != sign) return false;
    rest_.remove_prefix(1);
    return true;
  }

  static Expression Combine(Kind kind, Expression left, char sign, Expression right) {
    Expression combined;
    combined.kind_ = kind;
    combined.text_ = left.text_ + sign + right.text_;
    combined.operands_.push_back(std::move(left));
    combined.operands_.push_back(std::move(right));
    return combined;
  }

  Expression ParseSum() {
    Expression sum = ParseProduct();
    for (char sign = Next(); Take('+') || Take('-'); sign = Next())
      sum =
          Combine(sign == '+' ? Kind::kAdd : Kind::kSubtract, std::move(sum), sign, ParseProduct());
    return sum;
  }

  Expression ParseProduct() {
    Expression product = ParseOperand();
    for (char sign = Next(); Take('*') || Take('/'); sign = Next())
      product = Combine(sign == '*' ? Kind::kMultiply : Kind::kDivide, std::move(product), sign,
                        ParseOperand());
    return product;
  }

  Expression ParseOperand() {
    if (++operands_ > kMostOperands)
      Fail(fmt::format("an expression may have {} operands", kMostOperands));
    Expression operand;
    if (Take('-')) {
      operand.kind_ = Kind::kNegate;
      operand.operands_.push_back(ParseOperand());
      operand.text_ = "-" + operand.operands_[0].text_;
    } else if (Take('(')) {
      operand = ParseSum();
      if (!Take(')')) Fail("')' is expected");
      if (!operand.operands_.empty()) operand.text_ = "(" + operand.text_ + ")";
    } else if (std::isdigit(static_cast<unsigned char>(Next()))) {
      const auto [end, error] =
          std::from_chars(rest_.data(), rest_.data() + rest_.size(), operand.number_);
      if (error != std::errc()) Fail("the number overflows");
      rest_.remove_prefix(end - rest_.data());
      operand.text_ = std::to_string(operand.number_);
    } else {
      const auto end =
          std::ranges::find_if(rest_, [](unsigned char c) { return !std::isalnum(c) && c != '_'; });
      if (end == rest_.begin()) Fail("a size or a number is expected");
      operand.kind_ = Kind::kName;
      operand.name_.assign(rest_.begin(), end);
      operand.text_ = operand.name_;
      rest_.remove_prefix(operand.name_.size());
    }
    return operand;
  }

  std::string_view rest_;
  int operands_ = 0;
};

Expression Expression::Parse(std::string_view text) { return Parser(text).ParseAll(); }

std::vector<std::string> Expression::Names() const {
  if (is_name()) return {name_};
  std::vector<std::string> names;
  for (const Expression& operand : operands_) {
    for (const std::string& name : operand.Names()) {
      if (std::ranges::count(names, name) == 0) names.push_back(name);
    }
  }
  return names;
}

int64_t Expression::Evaluate(const Sizes& sizes) const {
  if (kind_ == Kind::kNumber) return number_;
  if (kind_ == Kind::kName) return sizes.at(name_);
  const int64_t left = kind_ == Kind::kNegate ? 0 : operands_[0].Evaluate(sizes);
  const int64_t right = operands_.back().Evaluate(sizes);
  int64_t value = 0;
  bool overflows = false;
  if (kind_ == Kind::kAdd) {
    overflows = __builtin_add_overflow(left, right, &value);
  } else if (kind_ == Kind::kMultiply) {
    overflows = __builtin_mul_overflow(left, right, &value);
  } else if (kind_ != Kind::kDivide) {
    overflows = __builtin_sub_overflow(left, right, &value);
  } else if (right > 0) {
    value = left / right;
  } else {
    throw UsageError(fmt::format("{} divides by {}", text_, right));
  }
  if (overflows) throw UsageError(text_ + " overflows");
  return value;
}

std::vector<Expression::Division> Expression::Divisions() const {
  std::vector<Division> divisions;
  for (const Expression& operand : operands_) {
    for (Division& inner : operand.Divisions()) divisions.push_back(std::move(inner));
  }
  if (kind_ == Kind::kDivide) divisions.push_back({operands_[0], operands_[1]});
  return divisions;
}

}  // namespace heddle::ops
