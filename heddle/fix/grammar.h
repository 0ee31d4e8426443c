#pragma once

// Expressions and statements in terms that hold for C++ and for Python, and new code for both.

#include <optional>
#include <string>
#include <vector>

#include "heddle/syntax/roles.h"

namespace heddle::fix {

using syntax::Node;

template <typename... Words>
bool IsAny(std::string_view text, const Words&... words) {
  return ((text == words) || ...);
}

// Arithmetic, a comparison, or `and` and `or`. For any other node the parts are null.
struct Binary {
  explicit Binary(Node node);
  explicit operator bool() const { return bool{left}; }
  template <typename... Operators>
  bool Is(const Operators&... operators) const {
    return IsAny(op.text(), operators...);
  }
  bool IsOrdering() const { return Is("<", "<=", ">", ">="); }

  Node left;
  Node op;
  Node right;
};

// `a = b`, `a += b`, or a declarator with its value.
struct Assignment {
  explicit Assignment(Node node);
  explicit operator bool() const { return bool{value}; }
  bool IsPlain() const { return op.text() == "="; }

  Node target;
  Node op;
  Node value;
};

// Without the parentheses around it, and with them.
Node Bare(Node expression);
Node Parenthesised(Node expression);

bool IsLoop(Node node);
bool IsConditional(Node node);
bool IsSubscript(Node node);
bool IsMember(Node node);  // `a.b` or `a->b`.
Node FunctionOf(Node node);
// The innermost loop whose body holds the node.
Node LoopOf(Node node);
// The variable that the head of a C++ `for` loop starts. Older C declares it before the loop.
Node CounterOf(Node loop);
// The variable that `a`, `a[i]`, `*a`, `a.x` or `a + i` belongs to.
Node BaseOf(Node expression);

// The last name of what a call calls: `exp` for `tl.exp(x)`, and `kernel` for `kernel[grid](x)`.
Node CalleeOf(Node call);
// Those without a keyword.
std::vector<Node> ArgumentsOf(Node call);
// The value that is passed under the keyword, or else at the position. Null if there is none.
Node ArgumentOf(Node call, std::string_view keyword, size_t position);

// The terms of a sum or the factors of a product, whatever their signs. `operators` has the
// characters of those that it is split at.
std::vector<Node> Operands(Node expression, std::string_view operators);
std::vector<Node> IdentifiersIn(Node node);
bool Mentions(Node node, std::string_view name);
// Without blanks, for comparing two pieces of code.
std::string Squeezed(std::string_view code);
std::optional<int64_t> IntegerOf(Node number);
std::optional<double> RealOf(std::string_view number);

// A new expression. It has parentheses only where they are needed.
struct Code {
  static constexpr int kLoosest = 0;
  static constexpr int kUnary = 13;
  static constexpr int kAtom = 15;

  Code(Node expression);
  Code(std::string code, int tightness = kAtom) : text(std::move(code)), level(tightness) {}
  Code(const char* code) : text(code) {}

  // For a place that needs that level.
  std::string At(int needed) const { return level < needed ? "(" + text + ")" : text; }

  std::string text;
  int level = kAtom;  // How tightly it binds.
};

// How tightly an operator binds. Only the comparisons differ between the languages.
int LevelOf(std::string_view op, syntax::Language language);

// Puts `code` in the place of an expression, and of the parentheses around that.
syntax::Edit Put(Node place, const Code& code);

}  // namespace heddle::fix
