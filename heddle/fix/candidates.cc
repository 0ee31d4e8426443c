#include "heddle/fix/candidates.h"

#include <algorithm>
#include <unordered_set>

#include "heddle/core/text.h"
#include "heddle/fix/source.h"
#include "heddle/syntax/roles.h"

namespace heddle::fix {
namespace {

using enum Kind;
using syntax::Node;

// More could not be compiled within any usual budget.
constexpr size_t kMostCandidates = 5000;
constexpr int kStep = 3;  // What one place further down a cause's order costs.
// The place of the kinds that no cause of the verdict lists: well after those that one does.
constexpr int kUnlistedPlace = 7;
// An edit away from the diagnosis's tensors and sizes comes after the next kind's edits near them.
constexpr int kCostAwayFromSuspects = kStep + 1;

const std::vector<Kind>& OrderFor(Cause cause) {
  static const std::map<Cause, std::vector<Kind>> kOrders{
      {Cause::kFloorDivision, {kCeiling, kComparison, kPlusOne, kDropOperand}},
      {Cause::kTailUnmasked, {kMask, kGuard, kComparison, kRename, kInfinity}},
      {Cause::kCausalOffByOne, {kComparison, kPlusOne, kConstant}},
      {Cause::kCausalMisaligned, {kAddTerm, kRename}},
      {Cause::kWrongMask, {kOperator, kComparison, kDropOperand}},
      {Cause::kWrongScale, {kScale, kDropOperand, kRename, kOperator}},
      {Cause::kNoMaxSubtraction, {kSubtractMax, kOperator, kRename}},
      {Cause::kFiniteSentinel, {kInfinity}},
      {Cause::kMissingRescale, {kRescale, kSwap, kRename}},
      {Cause::kWrongStride, {kBorrowIndex, kRename, kSwap, kAddTerm}},
      {Cause::kWrongOffset, {kBorrowIndex, kAddTerm, kRename, kDropOperand, kPlusOne}},
      {Cause::kWrongArgument, {kSwap, kRename}},
      {Cause::kGateUpSwapped, {kSwap, kRename}},
      {Cause::kWrongActivation, {kActivation, kOperator}},
      {Cause::kActivationOverflow, {kActivation}},
      {Cause::kAccumulatorNotReset, {kReset, kAssign}},
      {Cause::kPartialReduction, {kConstant, kComparison, kPlusOne, kDropOperand, kRename}},
      {Cause::kMissingBarrier, {kBarrier}},
      {Cause::kStateBetweenCalls, {kReset, kAssign, kCeiling}},
      {Cause::kOutOfBoundsRead, {kGuard, kComparison, kRename}},
      {Cause::kOutOfBoundsWrite, {kGuard, kComparison, kRename}},
      {Cause::kOutputUnwritten, {kConstant, kComparison, kPlusOne, kCeiling, kRename}},
      {Cause::kOutputNotInitialised, {kAssign, kReset}},
      {Cause::kSizeBuiltIn, {kRename, kConstant}},
      {Cause::kOffsetOverflow, {kWiden}},
      {Cause::kMinusInfinity, {kMask, kGuard, kInfinity}},
      {Cause::kLaunchRefused, {kConstant, kCeiling}},
      {Cause::kUnknown, {kComparison, kPlusOne, kCeiling, kOperator, kReset}}};
  return kOrders.contains(cause) ? kOrders.at(cause) : kOrders.at(Cause::kUnknown);
}

// The source's own names for the tensors and sizes that the diagnosis involves.
std::set<std::string, std::less<>> SuspectNames(const Source& source,
                                                const ops::Signature& signature,
                                                const check::Verdict& verdict) {
  std::set<std::string, std::less<>> names;
  for (const check::Reproduction& reproduction : verdict.reproductions)
    names.insert(reproduction.suspects.begin(), reproduction.suspects.end());
  const auto roles = names;
  for (const Node node : source.tree().nodes()) {
    if (!node.Is("function_definition") || DeclaredName(node).text() != signature.symbol) continue;
    const std::vector<Node> parameters = ParametersOf(node);
    for (size_t i = 0; i < std::min(parameters.size(), signature.arguments.size()); ++i) {
      if (roles.contains(signature.arguments[i].name))
        names.emplace(DeclaredName(parameters[i]).text());
    }
  }
  return names;
}

}  // namespace

std::vector<Candidate> RankCandidates(const std::string& text, const ops::Signature& signature,
                                      const check::Verdict& verdict) {
  const Source source(text);
  std::vector<Mutation> mutations;
  MutateExpressions(source, mutations);
  MutateStatements(source, signature.base.activation, mutations);
  const auto suspects = SuspectNames(source, signature, verdict);
  const syntax::Text& marked = source.tree().text();
  for (Mutation& mutation : mutations) {
    int place = kUnlistedPlace;
    for (const Finding& finding : verdict.report.findings) {
      const std::vector<Kind>& order = OrderFor(finding.cause);
      if (const auto found = std::find(order.begin(), order.end(), mutation.kind);
          found != order.end())
        place = std::min<int>(place, found - order.begin());
    }
    const Node statement = StatementOf(source.tree().At(mutation.edits[0].span));
    const std::string_view line = marked.View(marked.LinesOf(mutation.edits[0].span));
    const bool suspect = std::any_of(
        suspects.begin(), suspects.end(),
        [&](const std::string& name) { return Contains(line, name) && Mentions(statement, name); });
    mutation.cost += kStep * place;
    if (!suspect) mutation.cost += kCostAwayFromSuspects;
  }
  std::stable_sort(mutations.begin(), mutations.end(),
                   [](const Mutation& a, const Mutation& b) { return a.cost < b.cost; });

  std::vector<Candidate> candidates;
  std::unordered_set<std::string> seen{Fingerprint(text)};
  for (size_t i = 0; i < mutations.size() && candidates.size() < kMostCandidates; ++i) {
    std::string changed = Apply(marked, mutations[i].edits).bytes();
    if (!seen.insert(Fingerprint(changed)).second) continue;
    candidates.push_back(
        {std::move(changed),
         1 + std::count(text.begin(), text.begin() + mutations[i].edits[0].span.begin, '\n')});
  }
  return candidates;
}

}  // namespace heddle::fix
