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

constexpr size_t kMostCandidates = 5000;
constexpr int kStep = 3;  // What one place further down a cause's order costs.

const std::vector<Kind>& OrderFor(const std::string& cause) {
  static const std::map<std::string, std::vector<Kind>> kOrders{
      {"floor_division", {kCeiling, kComparison, kPlusOne, kDropOperand}},
      {"tail_unmasked", {kMask, kGuard, kComparison, kRename, kInfinity}},
      {"causal_off_by_one", {kComparison, kPlusOne, kConstant}},
      {"causal_misaligned", {kAddTerm, kRename}},
      {"wrong_mask", {kOperator, kComparison, kDropOperand}},
      {"wrong_scale", {kScale, kDropOperand, kRename, kOperator}},
      {"no_max_subtraction", {kSubtractMax, kOperator, kRename}},
      {"finite_sentinel", {kInfinity}},
      {"missing_rescale", {kRescale, kSwap, kRename}},
      {"wrong_stride", {kBorrowIndex, kRename, kSwap, kAddTerm}},
      {"wrong_offset", {kBorrowIndex, kAddTerm, kRename, kDropOperand, kPlusOne}},
      {"wrong_argument", {kSwap, kRename}},
      {"gate_up_swapped", {kSwap, kRename}},
      {"wrong_activation", {kActivation, kOperator}},
      {"activation_overflow", {kActivation}},
      {"accumulator_not_reset", {kReset, kAssign}},
      {"partial_reduction", {kConstant, kComparison, kPlusOne, kDropOperand, kRename}},
      {"missing_barrier", {kBarrier}},
      {"state_between_calls", {kReset, kAssign, kCeiling}},
      {"out_of_bounds_read", {kGuard, kComparison, kRename}},
      {"out_of_bounds_write", {kGuard, kComparison, kRename}},
      {"output_unwritten", {kConstant, kComparison, kPlusOne, kCeiling, kRename}},
      {"output_not_initialised", {kAssign, kReset}},
      {"size_built_in", {kRename, kConstant}},
      {"offset_overflow", {kWiden}},
      {"unknown", {kComparison, kPlusOne, kCeiling, kOperator, kReset}}};
  return kOrders.contains(cause) ? kOrders.at(cause) : kOrders.at("unknown");
}

// The source's own names for the tensors and sizes that the diagnosis involves.
std::set<std::string, std::less<>> SuspectNames(const Source& source, const check::Call& call,
                                                const check::Verdict& verdict) {
  std::set<std::string, std::less<>> names;
  for (const check::Witness& witness : verdict.witnesses)
    names.insert(witness.suspects.begin(), witness.suspects.end());
  const auto roles = names;
  for (const Node node : source.tree().nodes()) {
    if (!node.Is("function_definition") || DeclaredName(node).text() != call.symbol) continue;
    const std::vector<Node> parameters = ParametersOf(node);
    for (size_t i = 0; i < std::min(parameters.size(), call.arguments.size()); ++i) {
      if (roles.contains(call.arguments[i].name)) names.emplace(DeclaredName(parameters[i]).text());
    }
  }
  return names;
}

}  // namespace

std::vector<Candidate> RankCandidates(const std::string& text, const check::Call& call,
                                      const check::Verdict& verdict) {
  const Source source(text);
  std::vector<Mutation> mutations;
  MutateExpressions(source, mutations);
  MutateStatements(source, call.base.activation, mutations);
  const auto suspects = SuspectNames(source, call, verdict);
  const syntax::Text& marked = source.tree().text();
  for (Mutation& mutation : mutations) {
    int place = 7;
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
    mutation.cost += kStep * place + (suspect ? 0 : kStep + 1);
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
