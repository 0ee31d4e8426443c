#include "heddle/fix/places.h"

#include <algorithm>

#include "heddle/core/text.h"

namespace heddle::fix {
namespace {

// For each step from a suspect, and at most.
constexpr double kCostOfStep = 0.5;
constexpr double kCostAwayFromSuspects = 2;
constexpr double kCostOfOtherOutput = 2;
constexpr double kCostAwayFromAddresses = 3;
constexpr double kGainOfFailingAlone = 2;
constexpr double kGainOfRepetition = 3;
// Where the gradients are wrong, the forward pass has been found right.
constexpr double kCostOfForwardPass = 2;

// Of a loop or a branch, only the head is its own.
std::vector<Node> OwnIdentifiers(Node statement) {
  std::vector<Node> identifiers = IdentifiersIn(statement);
  std::erase_if(identifiers, [&](Node one) {
    return statement["body"].Covers(one) || statement["consequence"].Covers(one) ||
           statement["alternative"].Covers(one);
  });
  return identifiers;
}

// What a statement computes into a new name, or where it stores.
std::string GistOf(Node statement) {
  const Node inner = statement.Is("declaration") ? statement["declarator"] : statement.first();
  if (IsCall(inner) && CalleeOf(inner).text() == "store")
    return "to " + Squeezed(inner["arguments"].first().text());
  const Assignment assignment(inner);
  if (!assignment.IsPlain()) return {};
  if (IsSubscript(assignment.target)) return "to " + Squeezed(assignment.target.text());
  const bool is_start =
      IdentifiersIn(assignment.value).empty() || assignment.value.Is("identifier") ||
      Contains(assignment.value.text(), "inf") || Contains(assignment.value.text(), "INF") ||
      IsAny(CalleeOf(assignment.value).text(), "zeros", "full", "empty", "empty_like",
            "zeros_like");
  return is_start ? "" : Squeezed(assignment.value.text());
}

// Nobody means to compute the same value twice in a row, or to store twice to the same place.
bool RepeatsSibling(Node statement) {
  const std::string gist = FunctionOf(statement) ? GistOf(statement) : "";
  return !gist.empty() && std::ranges::count(statement.parent().children(), gist, GistOf) > 1;
}

}  // namespace

Places::Places(const Source& source, const Clues& clues)
    : source_(source),
      clues_(clues),
      from_suspects_(source.flow().From(VariablesFor(clues.suspects))) {
  // Python hands tensors on in ways that the flow does not follow, such as a context of autograd.
  if (!source.is_python()) to_output_ = source.flow().To(VariablesFor({clues.output}));
  if (std::ranges::any_of(clues.symptoms, [](check::Symptom symptom) {
        return symptom == check::Symptom::kUnwritten || symptom == check::Symptom::kOutOfBounds;
      }))
    FindAddresses();
}

void Places::FindAddresses() {
  std::vector<Variable> deciders;
  const auto note = [&](Node expression) {
    for (const Node name : IdentifiersIn(expression)) {
      if (source_.SortOf(name) != Sort::kReal && source_.SortOf(name) != Sort::kPointer)
        deciders.push_back(source_.names().Of(name));
    }
  };
  for (const auto& [variable, steps] : to_output_) {
    if (steps > 0 || source_.SortOf(variable->definitions[0]) != Sort::kPointer) continue;
    for (const Node store : source_.flow().AssignmentsTo(variable)) {
      stores_.push_back(store);
      const Node target = Assignment(store).target;
      note(source_.SortOf(target) == Sort::kPointer ? store : target);
      for (Node above = store.parent(); above; above = above.parent()) note(above["condition"]);
    }
  }
  for (const Node node : source_.live()) {
    if (node.Is("kernel_call_syntax")) note(node);
  }
  std::erase(deciders, nullptr);
  to_addresses_ = source_.flow().To(deciders);
}

bool Places::DecidesAddress(Node statement) const {
  if (std::ranges::any_of(stores_, [&](Node store) { return statement.Covers(store); }))
    return true;
  const Node changed = statement.Is("declaration") ? syntax::DeclaredName(statement)
                                                   : Assignment(statement.first()).target;
  // Calls, branches and macros may decide anything.
  if (!changed) return !IsLoop(statement);
  return to_addresses_.contains(source_.names().Of(BaseOf(changed)));
}

std::vector<Variable> Places::VariablesFor(const NameSet& names) const {
  std::vector<Variable> variables;
  for (const syntax::Symbol& symbol : source_.names().symbols()) {
    const Node name = symbol.definitions[0];
    const Node function = FunctionOf(name);
    if (const Trace::Value* value = source_.sorts().ValueOf(name, function.last())) {
      if (std::ranges::any_of(value->stands_for,
                              [&](const std::string& one) { return names.contains(one); }))
        variables.push_back(&symbol);
    }
    if (source_.is_python() || !source_.entries().contains(syntax::DeclaredName(function).text()))
      continue;
    const std::vector<Node> parameters = syntax::ParametersOf(function);
    for (size_t i = 0; i < std::min(parameters.size(), clues_.arguments.size()); ++i) {
      if (syntax::DeclaredName(parameters[i]) == name && names.contains(clues_.arguments[i]))
        variables.push_back(&symbol);
    }
  }
  return variables;
}

double Places::CostOf(Node statement) const {
  const auto [entry, is_new] = known_.try_emplace(statement.id());
  if (is_new) entry->second = Estimate(statement);
  return entry->second;
}

double Places::Estimate(Node statement) const {
  double cost = from_suspects_.empty() ? 0 : kCostAwayFromSuspects;
  for (const Node identifier : OwnIdentifiers(statement)) {
    const auto found = from_suspects_.find(source_.names().Of(identifier));
    if (found != from_suspects_.end()) cost = std::min(cost, kCostOfStep * found->second);
  }
  const Assignment assignment(statement.Is("declaration") ? statement["declarator"]
                                                          : statement.first());
  const Variable target = source_.names().Of(BaseOf(assignment.target));
  if (!to_output_.empty() && target != nullptr && !to_output_.contains(target))
    cost += kCostOfOtherOutput;

  if (!stores_.empty() && !DecidesAddress(statement)) cost += kCostAwayFromAddresses;

  if (RepeatsSibling(statement)) cost -= kGainOfRepetition;

  const Trace& trace = source_.trace();
  if (!trace.passing_lines.empty() && FunctionOf(statement) &&
      !source_.IsOnAny(statement, trace.passing_lines))
    cost -= kGainOfFailingAlone;
  if (source_.IsOnAny(statement, trace.forward_lines)) cost += kCostOfForwardPass;
  return cost;
}

}  // namespace heddle::fix
