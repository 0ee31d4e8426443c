#include "heddle/fix/candidates.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "heddle/core/text.h"
#include "heddle/fix/places.h"
#include "heddle/fix/tuning.h"
#include "heddle/syntax/edits.h"
#include "heddle/syntax/tokens.h"

namespace heddle::fix {
namespace {

using enum Kind;

// What the first kind of edit for a cause gains. Each later one gains 1 less, and at least 1.
constexpr double kGainOfCause = 4;
constexpr double kGainOfFamiliarity = 3;
// An author computes a value in order to use it.
constexpr double kGainOfUsingUnused = 5;
constexpr double kCostOfLeavingUnused = 4;
constexpr double kCostOfRetuning = 5;
constexpr double kCostOfArithmeticIfAborted = 4;
constexpr double kCostOfDoubling = 0.5;
// Edits of one kind cost 1 more each time that their number has doubled from this.
constexpr double kFewOfKind = 4;

const std::vector<Kind>& KindsFor(Cause cause) {
  static const std::map<Cause, std::vector<Kind>> kKinds{
      {Cause::kFloorDivision, {kCeiling, kComparison, kPlusOne, kDrop}},
      {Cause::kTailUnmasked, {kMask, kInfinity, kPadding, kGuard, kRealSize, kComparison, kReset}},
      {Cause::kCausalOffByOne, {kComparison, kPlusOne, kConstant}},
      {Cause::kCausalMisaligned, {kIndexTerm, kRename}},
      {Cause::kWrongMask, {kOperator, kComparison, kDrop, kMask}},
      {Cause::kWrongScale, {kScale, kRealSize, kFunction, kDrop, kRename, kOperator}},
      {Cause::kWrongEpsilon, {kRealTerm, kRegroup, kConstant}},
      {Cause::kNoMaxSubtraction, {kSubtractMax, kInfinity, kFunction, kOperator, kUpdate}},
      {Cause::kFiniteSentinel, {kInfinity, kPadding}},
      {Cause::kMissingRescale, {kRescale, kSwap, kUpdate, kRename}},
      {Cause::kWrongStride, {kRename, kSwap, kIndexTerm, kAxis, kContiguous}},
      {Cause::kWrongOffset, {kIndexTerm, kRename, kDrop, kPlusOne}},
      {Cause::kWrongArgument, {kSwap, kRename}},
      {Cause::kGateUpSwapped, {kSwap, kRename}},
      {Cause::kWrongActivation, {kActivation, kOperator, kFunction}},
      {Cause::kActivationOverflow, {kActivation}},
      {Cause::kAccumulatorNotReset, {kReset, kOverwrite}},
      {Cause::kPartialReduction, {kAccumulate, kConstant, kPlusOne, kComparison, kCeiling}},
      {Cause::kLowPrecision, {kPrecision}},
      {Cause::kMissingBarrier, {kBarrier, kAccumulate, kMove}},
      {Cause::kStateBetweenCalls, {kReset, kOverwrite, kCeiling}},
      {Cause::kOutOfBoundsRead, {kComparison, kGuard, kRename}},
      {Cause::kOutOfBoundsWrite, {kComparison, kGuard, kRename}},
      {Cause::kOutputUnwritten, {kConstant, kPlusOne, kCeiling, kComparison, kRename, kIndexTerm}},
      {Cause::kOutputNotInitialised, {kOverwrite, kReset}},
      {Cause::kSizeBuiltIn, {kRealSize, kRename, kConstant}},
      {Cause::kOffsetOverflow, {kWiden}},
      {Cause::kMinusInfinity, {kMask, kGuard, kInfinity}},
      {Cause::kUnusedSlotRead, {kGuard, kMask}},
      {Cause::kLaunchRefused, {kConstant, kCeiling}},
      {Cause::kUnknown, {}}};
  return kKinds.contains(cause) ? kKinds.at(cause) : kKinds.at(Cause::kUnknown);
}

double GainOfCauses(Kind kind, const std::vector<Cause>& causes) {
  double gain = 0;
  for (const Cause cause : causes) {
    const std::vector<Kind>& kinds = KindsFor(cause);
    const auto found = std::ranges::find(kinds, kind);
    if (found != kinds.end())
      gain = std::max({gain, 1.0, kGainOfCause - static_cast<double>(found - kinds.begin())});
  }
  return gain;
}

// Edits of these kinds change few results, so the others' causes are seldom theirs.
double CostWithoutCause(Kind kind) {
  return kind == kWiden || kind == kActivation || kind == kBarrier ? 2 : 0;
}

// Whether it changes only how a real is computed.
bool IsArithmetic(const Source& source, const Candidate& candidate) {
  const Node edited = source.tree().At(candidate.edits[0].span);
  const Node value = Binary(edited.parent()).op == edited ? edited.parent() : edited;
  return candidate.kind != kGuard && candidate.kind != kMask && syntax::IsExpression(value) &&
         source.SortOf(value) == Sort::kReal;
}

bool IsLimit(Node use) { return Binary(use.parent()).right == use; }

// Whether an edit brings a variable into use, or leaves one without any.
class Usage {
 public:
  explicit Usage(const Source& source) : source_(source) {
    for (const syntax::Symbol& symbol : source.names().symbols()) {
      const bool is_local = symbol.scope != source.tree().root();
      if (!is_local && source.SortOf(symbol.definitions[0]) == Sort::kOther) continue;
      by_name_.emplace(symbol.name, &symbol);
      reads_[&symbol] = source.flow().CountReads(&symbol);
      if (is_local && reads_[&symbol] == 0) ++unused_[FunctionOf(symbol.definitions[0]).id()];
      const auto runs = [&](Node use) { return source.HasRun(syntax::StatementOf(use)); };
      const auto is_tested = [](Node use) {
        const Binary above(use.parent());
        return above.IsOrdering() || above.Is("==", "!=") || use.parent().Is("update_expression") ||
               Assignment(use.parent()).target == use;
      };
      const bool is_idle_index = source.IsInteger(symbol.definitions[0]) &&
                                 source.flow().IsVarying(symbol.definitions[0]) &&
                                 std::ranges::all_of(symbol.uses, is_tested) &&
                                 std::ranges::none_of(symbol.uses, IsLimit);
      if (is_local && (is_idle_index || std::ranges::none_of(symbol.uses, runs)))
        hardly_used_.insert(&symbol);
    }
  }

  double CostOf(const syntax::Edits& edits, Node statement) const {
    std::map<std::string_view, int> changes;
    const auto count = [&](std::string_view code, int sign) {
      for (const auto [begin, end] : syntax::SplitIntoTokens(code)) {
        const bool is_keyword =
            code.substr(end).starts_with('=') && !code.substr(end).starts_with("==");
        if (!is_keyword && (begin == 0 || code[begin - 1] != '.'))
          changes[code.substr(begin, end - begin)] += sign;
      }
    };
    for (const syntax::Edit& edit : edits) {
      if (edit.span.begin > 0 && source_.tree().text().bytes()[edit.span.begin - 1] == '.')
        continue;
      count(source_.tree().text().View(edit.span), -1);
      count(edit.replacement.bytes(), 1);
    }
    double gain = 0;
    double cost = 0;
    for (const auto& [name, change] : changes) {
      const Variable variable = change == 0 ? nullptr : Resolve(name, statement);
      if (variable == nullptr) continue;
      const double weight = variable->scope == source_.tree().root() ? 0.5 : 1;
      if (change > 0 && reads_.at(variable) == 0)
        gain += weight * kGainOfUsingUnused * Rarity(variable);
      if (change > 0 && reads_.at(variable) > 0 && hardly_used_.contains(variable))
        gain += kGainOfUsingUnused / 2;
      if (change < 0 && reads_.at(variable) + change <= 0)
        cost = std::max(cost, weight * kCostOfLeavingUnused);
    }
    return cost - gain;
  }

 private:
  // A fault leaves a value or two unused. Some kernels take a dozen strides that they never read.
  double Rarity(Variable unused) const {
    const auto found = unused_.find(FunctionOf(unused->definitions[0]).id());
    return found == unused_.end() ? 1 : std::min(2.0 / found->second, 1.0);
  }

  Variable Resolve(std::string_view name, Node place) const {
    Variable nearest = nullptr;
    for (auto [entry, end] = by_name_.equal_range(name); entry != end; ++entry) {
      const Variable variable = entry->second;
      if (variable->scope.Covers(place) &&
          (nearest == nullptr || nearest->scope.Covers(variable->scope)))
        nearest = variable;
    }
    return nearest;
  }

  const Source& source_;
  std::multimap<std::string_view, Variable> by_name_;
  std::map<Variable, int> reads_;
  std::map<int, int> unused_;  // How many variables are, by function.
  // Indices that are only compared, and what is read only in branches that no failing run takes.
  std::set<Variable> hardly_used_;
};

// The same for two edits that give the same tokens.
std::string KeyOf(const Source& source, const syntax::Edits& edits) {
  syntax::Span span = edits[0].span;
  for (const syntax::Edit& edit : edits)
    span = {std::min(span.begin, edit.span.begin), std::max(span.end, edit.span.end)};
  span = source.tree().text().LinesOf(span);
  const std::string before = Squeezed(source.tree().text().View(span));
  const std::string after = Squeezed(syntax::Rewrite(source.tree(), span, edits).bytes());
  return before == after ? "" : std::to_string(span.begin) + Fingerprint(after);
}

Node StatementAt(const Source& source, size_t offset) {
  // An insertion belongs to the statement that ends there, or else to the one that begins there.
  const Node before = source.tree().At({offset - std::min<size_t>(offset, 1), offset});
  Node node = source.tree().At({offset, offset + 1});
  if (syntax::IsBlock(node) || node.Is("comment")) node = before;
  while (node.parent() && !syntax::IsStatement(node) && !node.type().ends_with("_statement"))
    node = node.parent();
  return node;
}

}  // namespace

Clues::Clues(const check::Verdict& verdict, const ops::Signature& forward) {
  for (const Finding& finding : verdict.report.findings) causes.push_back(finding.cause);
  for (const check::Reproduction& reproduction : verdict.reproductions) {
    suspects.insert(reproduction.suspects.begin(), reproduction.suspects.end());
    symptoms.push_back(reproduction.symptom);
  }
  if (!verdict.report.findings.empty()) output = verdict.report.findings[0].output;
  for (const ops::Argument& argument : forward.arguments) arguments.push_back(argument.name);
  for (const auto& [_, value] : forward.base.settings) hints.constants.push_back(value);
  if (forward.operation->spec().name == "gatemlp") hints.activation = forward.base.activation;
}

std::vector<Candidate> RankCandidates(const Source& source, const Clues& clues) {
  const Idiom idiom(source);
  const Usage usage(source);
  const Places places(source, clues);
  const bool blames_constant = std::ranges::any_of(clues.causes, [](Cause cause) {
    return cause == Cause::kSizeBuiltIn || cause == Cause::kLaunchRefused;
  });
  // Python raises errors for many more reasons than a stray address.
  const bool aborts =
      !source.is_python() && std::ranges::count(clues.symptoms, check::Symptom::kAborted) > 0;
  std::vector<Candidate> candidates;
  for (Mutation& mutation : ProposeAll(source, idiom, clues.hints)) {
    const Retuning retuning = RetuningOf(source, mutation.edits);
    if (retuning == Retuning::kSwitchesOff) continue;
    if (retuning == Retuning::kChanges && !blames_constant) mutation.cost += kCostOfRetuning;
    Candidate candidate{.kind = mutation.kind,
                        .edits = std::move(mutation.edits),
                        .retunes = retuning != Retuning::kNone};
    candidate.statement = StatementAt(source, candidate.edits[0].span.begin);
    double familiarity = 0;
    for (const syntax::Edit& edit : candidate.edits) familiarity += idiom.Familiarity(edit);
    candidate.surprise =
        mutation.cost + usage.CostOf(candidate.edits, candidate.statement) -
        kGainOfFamiliarity * familiarity / static_cast<double>(candidate.edits.size());
    const double gain = GainOfCauses(candidate.kind, clues.causes);
    candidate.cost = candidate.surprise + places.CostOf(candidate.statement) +
                     (aborts && IsArithmetic(source, candidate) ? kCostOfArithmeticIfAborted : 0) +
                     (gain > 0 ? -gain : CostWithoutCause(candidate.kind));
    candidates.push_back(std::move(candidate));
  }
  std::ranges::stable_sort(candidates, {}, &Candidate::cost);
  std::unordered_set<std::string> seen{""};
  std::erase_if(candidates, [&](const Candidate& one) {
    return !seen.insert(KeyOf(source, one.edits)).second;
  });
  // Edits of one kind in one place share its odds, so the tenth name to try there waits for the
  // first edits elsewhere.
  std::map<std::tuple<Kind, size_t, size_t>, int> siblings;
  for (Candidate& candidate : candidates) {
    const syntax::Span span = candidate.edits[0].span;
    candidate.cost +=
        kCostOfDoubling * std::log2(++siblings[{candidate.kind, span.begin, span.end}]);
  }
  std::ranges::stable_sort(candidates, {}, &Candidate::cost);
  // So do those of one kind in all places, or the hundreds of guards that a stray write suggests
  // would all come before the first swap.
  std::map<Kind, int> of_kind;
  for (Candidate& candidate : candidates)
    candidate.cost += std::log2(1 + of_kind[candidate.kind]++ / kFewOfKind);
  std::ranges::stable_sort(candidates, {}, &Candidate::cost);
  return candidates;
}

}  // namespace heddle::fix
