#pragma once

#include <string>
#include <vector>

#include "heddle/kernels/elementwise.h"
#include "heddle/syntax/names.h"

namespace heddle::fix {

// The kinds of edit. Each cause has its own order of them.
enum class Kind : uint8_t {
  kCeiling,     // a / b rounds up
  kComparison,  // < and <=
  kPlusOne,
  kRename,  // another variable in scope
  kSwap,    // two names or arguments
  kConstant,
  kInfinity,
  kOperator,
  kDropOperand,
  kAddTerm,      // to an index
  kBorrowIndex,  // that of a neighbouring access
  kGuard,
  kMask,
  kBarrier,
  kReset,
  kAssign,  // += becomes =
  kRescale,
  kScale,
  kSubtractMax,
  kActivation,
  kWiden,
};

// How unlikely an edit is among those of its kind. Candidates are tried in order of cost, so these
// change how soon a repair is found, and which of several is found.
inline constexpr int kUsual = 0;
inline constexpr int kCommon = 1;
inline constexpr int kOccasional = 2;
inline constexpr int kUncommon = 3;
inline constexpr int kRare = 4;
// These kinds of edit fit almost anywhere, so there are many of them and few are right.
inline constexpr int kGuessedScale = 5;
inline constexpr int kGuessedFactor = 6;
inline constexpr int kTwoSwaps = 8;
// The code seems to do what the edit would add.
inline constexpr int kAlreadyDone = 9;

struct Mutation {
  Kind kind;
  syntax::Edits edits;
  int cost = kUsual;
};

enum class Sort : uint8_t { kInteger, kReal, kPointer, kOther };

// A kernel's source, and what the templates ask about it. Types are read off declarations.
class Source {
 public:
  explicit Source(const std::string& text);

  const syntax::Tree& tree() const { return tree_; }
  const syntax::Names& names() const { return names_; }

  Sort SortOf(syntax::Node expression) const;
  // The declared names of that sort that are visible at `place`, the nearest first.
  std::vector<syntax::Node> Visible(syntax::Node place, Sort sort) const;
  // What a variable is initialised with, or null.
  syntax::Node InitialValue(syntax::Node identifier) const;

  // A new statement on a line of its own.
  syntax::Edit InsertAfter(syntax::Node statement, const std::string& code) const;
  syntax::Edit InsertBefore(syntax::Node statement, const std::string& code) const;

 private:
  syntax::Tree tree_;
  syntax::Names names_;
};

// In parentheses, unless it binds tightly anyway.
std::string Grouped(syntax::Node expression);
bool Mentions(syntax::Node node, std::string_view name);
// The variable that `a`, `a[i]` or `a[i][j]` belongs to.
syntax::Node BaseOf(syntax::Node expression);
bool IsExponential(syntax::Node call);

// expressions.cc and statements.cc
void MutateExpressions(const Source& source, std::vector<Mutation>& mutations);
void MutateStatements(const Source& source, UnaryOp activation, std::vector<Mutation>& mutations);

}  // namespace heddle::fix
