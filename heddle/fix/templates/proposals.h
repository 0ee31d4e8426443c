#pragma once

#include <vector>

#include "heddle/fix/idiom.h"
#include "heddle/kernels/elementwise.h"

namespace heddle::fix {

// The kinds of edit. Each cause favours some, and each has a sentence that says why it helps.
enum class Kind : uint8_t {
  kCeiling,     // a / b rounds up
  kComparison,  // < and <=
  kPlusOne,
  kRename,    // another value in scope
  kRealSize,  // in the place of a tile's size
  kSwap,      // two names or arguments
  kConstant,
  kAxis,
  kInfinity,
  kOperator,
  kFunction,
  kRegroup,
  kDrop,       // an operand, a call or a statement
  kIndexTerm,  // a term or a stride
  kRealTerm,
  kScale,
  kSubtractMax,
  kGuard,
  kBranch,  // around a statement that not all may run
  kMask,
  kPadding,  // what a masked load gives
  kBarrier,
  kReset,
  kOverwrite,   // += becomes =
  kAccumulate,  // = becomes +=
  kRescale,
  kUpdate,  // a statement that is missing
  kMove,
  kActivation,
  kPrecision,
  kWiden,
  kContiguous,
};

// How unlikely an edit is to be the one that an author would make, in about the bits of surprise.
// Correcting a token costs less than adding code, and what fits anywhere costs most.
inline constexpr double kUsual = 1;
inline constexpr double kCommon = 3;
inline constexpr double kOccasional = 5;
inline constexpr double kUncommon = 7;
inline constexpr double kRare = 9;
inline constexpr double kGuessed = 11;

// Added for an edit that, by a trace, changes nothing in a failing run.
inline constexpr double kIdle = 8;

struct Mutation {
  Kind kind;
  syntax::Edits edits;
  double cost = kUsual;
};

// What the templates know of the operation.
struct Hints {
  std::optional<UnaryOp> activation;
  std::vector<double> constants;  // Those of the reference.
};

// Collects the edits that templates propose for one source.
class Proposals {
 public:
  Proposals(const Source& text, const Idiom& spelling, const Hints& known)
      : source(text), idiom(spelling), hints(known) {}

  void Add(Kind kind, syntax::Edits edits, double cost) {
    mutations.push_back({kind, std::move(edits), cost});
  }
  void Replace(Kind kind, Node expression, const Code& code, double cost) {
    Add(kind, {Put(expression, code)}, cost);
  }
  // For an operator, a type or a function's name.
  void Respell(Kind kind, Node token, const std::string& text, double cost) {
    Add(kind, {{token.span(), text}}, cost);
  }

  const Source& source;
  const Idiom& idiom;
  const Hints& hints;
  std::vector<Mutation> mutations;
};

// Each looks at one node, and has a file of its own.
void ProposeOperators(Node node, Proposals& out);
void ProposeNumbers(Node node, Proposals& out);
void ProposeNames(Node node, Proposals& out);
void ProposeIndexTerms(Node node, Proposals& out);
void ProposeRealTerms(Node node, Proposals& out);
void ProposeCalls(Node node, Proposals& out);
void ProposeConditions(Node node, Proposals& out);
void ProposeStatements(Node node, Proposals& out);
void ProposeForCpp(Node node, Proposals& out);
void ProposeForTriton(Node node, Proposals& out);

// The edits of every template.
std::vector<Mutation> ProposeAll(const Source& source, const Idiom& idiom, const Hints& hints);

}  // namespace heddle::fix
