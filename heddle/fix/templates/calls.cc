// Templates that change which function is called, or remove the call.

#include <algorithm>

#include "heddle/core/text.h"
#include "heddle/fix/templates/proposals.h"

namespace heddle::fix {
namespace {

// Parts of the names of library functions that are mistaken for one another. Only the first that a
// name contains is replaced, so `exp2` comes before `exp`.
struct Confusion {
  std::string_view part;
  std::vector<std::string_view> others;
  Kind kind = Kind::kFunction;
};

const std::vector<Confusion>& Confusions() {
  static const std::vector<Confusion> kConfusions{{"empty", {"zeros"}, Kind::kReset},
                                                  {"ones", {"zeros"}, Kind::kReset},
                                                  {"shfl_down", {"shfl_xor", "shfl_up"}},
                                                  {"shfl_up", {"shfl_xor", "shfl_down"}},
                                                  {"shfl_xor", {"shfl_down"}},
                                                  {"__syncwarp", {"__syncthreads"}, Kind::kBarrier},
                                                  {"atomic_add", {"store"}, Kind::kOverwrite},
                                                  {"store", {"atomic_add"}, Kind::kAccumulate},
                                                  {"program_id", {"num_programs"}},
                                                  {"num_programs", {"program_id"}},
                                                  {"stride", {"size"}},
                                                  {"minimum", {"maximum"}},
                                                  {"maximum", {"minimum"}},
                                                  {"min", {"max", "sum"}},
                                                  {"max", {"min", "sum"}},
                                                  {"sum", {"max", "mean"}},
                                                  {"mean", {"sum"}},
                                                  {"exp2", {"exp"}},
                                                  {"exp", {"exp2", "log"}},
                                                  {"log2", {"log"}},
                                                  {"log10", {"log"}},
                                                  {"log", {"log2", "exp"}},
                                                  {"rsqrt", {"sqrt"}},
                                                  {"sqrt", {"rsqrt"}},
                                                  {"sinh", {"cosh", "tanh"}},
                                                  {"cosh", {"sinh"}},
                                                  {"tanh", {"erf", "sigmoid", "cosh"}},
                                                  {"erf", {"tanh"}},
                                                  {"sigmoid", {"tanh"}},
                                                  {"tan", {"tanh"}},
                                                  {"sin", {"cos"}},
                                                  {"cos", {"sin", "cosh"}},
                                                  {"floor", {"ceil"}, Kind::kCeiling},
                                                  {"ceil", {"floor"}}};
  return kConfusions;
}

void ChangeLibraryFunction(Node call, Proposals& out) {
  const Node callee = CalleeOf(call);
  const auto found = std::ranges::find_if(
      Confusions(), [&](const Confusion& one) { return out.source.CallsLibrary(call, one.part); });
  if (found == Confusions().end()) return;
  double cost = found->part == "store" ? kOccasional : kCommon;
  for (const std::string_view other : found->others) {
    out.Respell(found->kind, callee, ReplaceAll(callee.text(), found->part, other), cost);
    cost += 2;
  }
}

void ChangeOwnFunction(Node call, Proposals& out) {
  const Node callee = CalleeOf(call);
  const Variable own = out.source.names().Of(callee);
  if (own == nullptr ||
      syntax::DeclaredName(FunctionOf(own->definitions[0])) != own->definitions[0])
    return;
  const size_t count = syntax::ParametersOf(FunctionOf(own->definitions[0])).size();
  for (const Outline::Definition& definition : out.source.outline().definitions()) {
    const Variable other = out.source.names().Of(syntax::DeclaredName(
        definition.node.Is("function_definition") ? definition.node : definition.node.last()));
    if (other == nullptr || other == own || definition.node.Covers(call)) continue;
    const Node name = other->definitions[0];
    if (FunctionOf(name) && syntax::ParametersOf(FunctionOf(name)).size() == count &&
        out.source.IsOnDevice(name) == out.source.IsOnDevice(own->definitions[0]))
      out.Respell(Kind::kFunction, callee, std::string(other->name), kOccasional + 1);
  }
}

}  // namespace

void ProposeCalls(Node node, Proposals& out) {
  const Source& source = out.source;
  if (node.Is("cast_expression")) out.Replace(Kind::kPrecision, node, node["value"], kUncommon);
  if (!IsCall(node)) return;
  ChangeLibraryFunction(node, out);
  ChangeOwnFunction(node, out);
  if (node.parent().Is("expression_statement")) return;
  const Sort sort = source.SortOf(node);
  for (const Node argument : ArgumentsOf(node)) {
    if (source.SortOf(argument) == sort && sort != Sort::kOther && !syntax::IsNumber(argument))
      out.Replace(Kind::kDrop, node, argument, kUncommon);
    // A round trip through a narrower type.
    const std::vector<Node> inner = ArgumentsOf(argument);
    const Node converted = argument.Is("cast_expression") ? argument["value"]
                           : inner.size() == 1            ? inner[0]
                                                          : Node();
    if (converted && sort == Sort::kReal && ArgumentsOf(node).size() == 1)
      out.Replace(Kind::kPrecision, node, converted, kUncommon);
  }
  const Node object = node["function"]["object"];
  if (source.SortOf(object) != Sort::kOther && !source.IsValue(node)) {
    const bool converts = IsAny(CalleeOf(node).text(), "to", "half", "bfloat16");
    out.Replace(converts ? Kind::kPrecision : Kind::kDrop, node, object,
                converts ? kOccasional : kUncommon);
    if (converts && CalleeOf(object).text() == "to")
      out.Replace(Kind::kPrecision, node, object["function"]["object"], kCommon);
  }
  // A count that is rounded up, and should not be.
  const std::vector<Node> arguments = ArgumentsOf(node);
  if (source.CallsLibrary(node, "cdiv") && arguments.size() == 2 && source.is_python())
    out.Replace(Kind::kOperator, node, source.Combine(arguments[0], "//", arguments[1]), kUncommon);
}

}  // namespace heddle::fix
