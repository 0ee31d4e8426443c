// Templates for C, C++ and CUDA alone: guards, barriers, atomics, types and activations.

#include <fmt/format.h>

#include <algorithm>

#include "heddle/core/text.h"
#include "heddle/fix/templates/conditions.h"

namespace heddle::fix {
namespace {

// A chain of initial values is followed this far, which also ends one that refers to itself.
constexpr int kLongestChain = 8;

void GuardValue(Node value, Proposals& out) {
  const Source& source = out.source;
  const bool loads = IsSubscript(value);
  const bool is_whole = Assignment(value.parent()).value == value;
  if (source.SortOf(value) != Sort::kReal || !is_whole || IsConditional(value) ||
      syntax::IsNumber(value))
    return;
  const bool adds = !Assignment(value.parent()).IsPlain();
  for (const Condition& condition : ConditionsFor(value.parent(), value, Node(), source)) {
    const auto guard = [&](Kind kind, const Code& filler, double cost) {
      out.Replace(kind, value,
                  {fmt::format("{} ? {} : {}", condition.code.text, value.text(), filler.text),
                   Code::kLoosest},
                  cost + condition.cost);
    };
    guard(Kind::kGuard, out.idiom.Real(0), loads ? kOccasional : kRare);
    if (!adds) guard(Kind::kMask, out.idiom.MinusInfinity(), kUncommon);
  }
}

void GuardStatement(Node statement, Proposals& out) {
  const Source& source = out.source;
  const Assignment assignment(statement.first());
  const bool stores = IsSubscript(assignment.target) || IsCall(statement.first());
  if (!stores && (!assignment || !LoopOf(statement))) return;
  const Node branch = statement.Enclosing("if_statement");
  const size_t at = statement.span().begin;
  // A person would add to that condition, as ProposeConditions does.
  if (statement.parent() == branch) return;
  for (const Condition& condition :
       ConditionsFor(statement, statement, branch["condition"], source))
    out.Add(Kind::kGuard, {{{at, at}, "if (" + condition.code.text + ") "}},
            (stores && source.IsOnDevice(statement) ? kOccasional : kUncommon) + condition.cost);
  // One thread writes for all.
  for (const Node index : source.IndicesAt(statement)) {
    if (!Mentions(statement, index.text()))
      out.Add(Kind::kBranch, {{{at, at}, fmt::format("if ({} == 0) ", index.text())}},
              source.IsOnDevice(statement) ? kUncommon + 1 : kGuessed);
  }
}

// After an index has been computed, those beyond the end leave.
void LeaveEarly(Node declaration, Proposals& out) {
  const Source& source = out.source;
  const Node name = syntax::DeclaredName(declaration);
  const std::vector<Node> siblings = declaration.parent().children();
  const auto next = std::ranges::find(siblings, declaration) + 1;
  const Variable index = source.names().Of(name);
  if (index == nullptr || index->uses.empty() || next >= siblings.end() ||
      !source.IsInteger(name) || !source.flow().IsVarying(name))
    return;
  for (const Condition& condition : ConditionsFor(index->uses[0], *next, Node(), source)) {
    if (!condition.opposite.text.starts_with(std::string(name.text()) + " ")) continue;
    out.Add(
        Kind::kGuard,
        {source.InsertAfter(declaration, fmt::format("if ({}) {};", condition.opposite.text,
                                                     LoopOf(declaration) ? "continue" : "return"))},
        (source.IsOnDevice(declaration) ? kCommon : kUncommon) + condition.cost);
  }
}

// Then that call is the one to correct.
bool IsCleared(Node pointer, const Source& source) {
  const Variable variable = source.names().Of(pointer);
  return variable == nullptr || std::ranges::any_of(variable->uses, [&](Node use) {
           const Node call = use.Enclosing("call_expression");
           return source.CallsLibrary(call, "emset") || source.CallsLibrary(call, "fill");
         });
}

// An output that is added to must be cleared first. Its size is a product of the parameters.
void ClearOutput(Node function, Proposals& out) {
  const Source& source = out.source;
  const Node first = function["body"].first();
  if (!first || source.IsOnDevice(first)) return;
  std::vector<std::string> sizes;
  std::vector<Node> outputs;
  for (const Node parameter : syntax::ParametersOf(function)) {
    const Node name = syntax::DeclaredName(parameter);
    if (source.IsInteger(name)) sizes.emplace_back(name.text());
    if (source.SortOf(name) == Sort::kPointer && !parameter.Child("type_qualifier") &&
        !IsCleared(name, source))
      outputs.push_back(parameter);
  }
  constexpr size_t kMostSizes = 5;
  const std::string& text = source.tree().text().bytes();
  const bool on_gpu = Contains(text, "__global__");
  for (const Node output : source.entries().contains(syntax::DeclaredName(function).text())
                               ? outputs
                               : std::vector<Node>()) {
    for (unsigned chosen = 1; chosen < 1U << std::min(sizes.size(), kMostSizes); ++chosen) {
      std::string bytes = fmt::format("sizeof({})", output["type"].text());
      for (size_t i = 0; i < sizes.size(); ++i)
        bytes += (chosen >> i & 1) != 0 ? " * " + sizes[i] : "";
      const char* clear = on_gpu                        ? "cudaMemset"
                          : Contains(text, "<cstring>") ? "std::memset"
                                                        : "memset";
      syntax::Edits edits{source.InsertBefore(
          first, fmt::format("{}({}, 0, {})", clear, syntax::DeclaredName(output).text(), bytes))};
      if (on_gpu || Contains(text, "string") || !Contains(text, "#include")) {
        out.Add(Kind::kReset, edits, kUncommon);
      } else {
        const std::string count = bytes.substr(bytes.find('*') + 2);
        out.Add(
            Kind::kReset,
            {source.InsertBefore(first, fmt::format("for (long i = 0; i < (long){}; ++i) {}[i] = 0",
                                                    count, syntax::DeclaredName(output).text()))},
            kUncommon);
      }
    }
  }
}

bool DependsOnThread(Node expression, const Source& source, int depth = 0) {
  const std::vector<Node> names =
      depth < kLongestChain ? IdentifiersIn(expression) : std::vector<Node>();
  return std::ranges::any_of(names, [&](Node name) {
    return name.text() == "threadIdx" ||
           DependsOnThread(source.ValueBefore(name, name), source, depth + 1);
  });
}

// Whether every thread of a block gets there: no loop or branch around it depends on the thread.
bool IsReachedByAll(Node statement, const Source& source) {
  for (Node above = statement.parent(); !above.Is("function_definition"); above = above.parent()) {
    if (DependsOnThread(above["condition"], source)) return false;
  }
  return true;
}

bool IsShared(Node name, const Source& source, int depth = 0) {
  const Variable variable = source.names().Of(name);
  if (variable == nullptr || depth == kLongestChain) return false;
  if (Contains(variable->definitions[0].Enclosing("declaration").text(), "__shared__")) return true;
  return source.SortOf(name) == Sort::kPointer &&
         IsShared(BaseOf(source.ValueBefore(name, name)), source, depth + 1);
}

void AddBarrier(Node statement, Proposals& out) {
  const Source& source = out.source;
  const std::vector<Node> siblings = statement.parent().children();
  const auto next = std::ranges::find(siblings, statement) + 1;
  const auto is_barrier = [](Node one) { return one.text().starts_with("__syncthreads"); };
  if (!source.IsOnDevice(statement) || is_barrier(statement) ||
      (next < siblings.end() && is_barrier(*next)) || Contains(statement.text(), "__shared__") ||
      statement.type().starts_with("preproc") || statement.Is("return_statement") ||
      !IsReachedByAll(statement, source))
    return;
  const bool touches = std::ranges::any_of(IdentifiersIn(statement),
                                           [&](Node name) { return IsShared(name, source); });
  // One in an inner loop may do as well, and makes the threads wait far more often.
  double cost = touches ? kCommon - 1 : kRare;
  for (Node loop = LoopOf(statement); loop; loop = LoopOf(loop)) ++cost;
  out.Add(Kind::kBarrier, {source.InsertAfter(statement, "__syncthreads();")}, cost);
}

void ChangeType(Node type, Proposals& out) {
  const Source& source = out.source;
  const Node owner = type.parent();
  const Node name = syntax::DeclaredName(owner);
  const std::string_view text = type.text();
  const bool is_local = owner.Is("declaration") && source.SortOf(name) != Sort::kPointer;
  const bool is_narrow = Contains(text, "half") || Contains(text, "16");
  if (!is_local && !owner.Is("type_descriptor", "function_definition") &&
      !(is_narrow && owner.Is("declaration")))
    return;
  const Node value = owner.Is("declaration") ? owner["declarator"]["value"] : Node();
  if (IsAny(text, "int", "unsigned", "unsigned int", "short", "uint32_t", "int32_t", "int16_t",
            "uint8_t", "char")) {
    const bool takes_real =
        source.SortOf(value) == Sort::kReal ||
        std::ranges::any_of(source.flow().AssignmentsTo(source.names().Of(name)), [&](Node one) {
          return source.SortOf(Assignment(one).value) == Sort::kReal;
        });
    if (takes_real || !is_local)
      out.Respell(Kind::kPrecision, type, "float", takes_real ? kUsual : kUncommon);
    if (!IsAny(text, "int", "int32_t")) out.Respell(Kind::kWiden, type, "int", kOccasional);
    if (Binary(value) || !is_local) out.Respell(Kind::kWiden, type, "long", kRare);
  } else if (text == "float") {
    out.Respell(Kind::kPrecision, type, "double", kRare);
  } else if (is_narrow || (source.SortOf(name) == Sort::kReal && !IsAny(text, "double", "auto"))) {
    out.Respell(Kind::kPrecision, type, "float", is_narrow ? kUsual : kOccasional);
  } else if (text == "size_t") {
    out.Respell(Kind::kWiden, type, "long", kRare);
  }
}

Code Activation(UnaryOp activation, std::string_view z) {
  constexpr int kProduct = 12;
  if (activation == UnaryOp::kRelu) return fmt::format("fmaxf({}, 0.0f)", z);
  if (activation == UnaryOp::kGelu)
    return {fmt::format("0.5f * {0} * erfcf(-0.70710678f * {0})", z), kProduct};
  if (activation == UnaryOp::kSilu) return {fmt::format("{0} / (1.0f + expf(-{0}))", z), kProduct};
  return {fmt::format("{0} / (1.0f + expf(-1.5957691f * ({0} + 0.044715f * {0} * {0} * {0})))", z),
          kProduct};
}

// A formula of one value, with a function of a library in it, gives way to the operation's own.
void ReplaceActivation(Node node, Proposals& out) {
  const Source& source = out.source;
  if (!out.hints.activation || source.SortOf(node) != Sort::kReal ||
      !(Binary(node) || IsCall(node) || IsConditional(node)) ||
      (Binary(Parenthesised(node).parent()) && !Binary(Parenthesised(node).parent()).Is("*")))
    return;
  std::set<std::string_view> inputs;
  bool calls = IsConditional(node);
  for (const Node part : node.Subtree()) {
    calls = calls || IsCall(part);
    if (!source.IsValue(part) || source.SortOf(part) != Sort::kReal) continue;
    // A temporary such as `e = exp(z)` stands for `z`.
    const Node kept = source.ValueBefore(part, part);
    const bool is_temporary =
        source.CallsLibrary(kept, "exp") && IdentifiersIn(kept["arguments"]).size() == 1;
    calls = calls || is_temporary;
    inputs.insert(is_temporary ? IdentifiersIn(kept["arguments"])[0].text() : part.text());
  }
  if (!calls || inputs.size() != 1) return;
  out.Replace(Kind::kActivation, node, Activation(*out.hints.activation, *inputs.begin()), kRare);
}

}  // namespace

void ProposeForCpp(Node node, Proposals& out) {
  const Source& source = out.source;
  if (node.field() == "type") ChangeType(node, out);
  if (node.Is("function_definition")) ClearOutput(node, out);
  if (!FunctionOf(node)) return;
  if (syntax::IsExpression(node)) {
    GuardValue(node, out);
    ReplaceActivation(node, out);
  }
  if (node.Is("expression_statement")) GuardStatement(node, out);
  if (syntax::IsStatement(node)) AddBarrier(node, out);
  if (node.Is("declaration") && syntax::IsStatement(node)) {
    LeaveEarly(node, out);
    const Node storage = node.Child("storage_class_specifier");
    if (storage.text() == "static")
      out.Add(Kind::kReset, {{{storage.span().begin, storage.span().end + 1}, ""}}, kCommon);
  }
  if (node.field() == "declarator" && node.parent().Is("declaration") &&
      !Contains(node.parent().text(), "__shared__")) {
    const size_t end = node.span().end;
    if (node.Is("array_declarator")) {
      const bool is_ever_set = std::ranges::any_of(
          source.flow().AssignmentsTo(source.names().Of(syntax::DeclaredName(node.parent()))),
          [](Node one) { return Assignment(one).IsPlain(); });
      out.Add(Kind::kReset, {{{end, end}, " = {0}"}}, is_ever_set ? kOccasional : kUsual);
    }
    if (node.Is("identifier") && source.SortOf(node) == Sort::kReal)
      out.Add(Kind::kReset, {{{end, end}, " = " + out.idiom.Real(0).text}}, kUsual);
  }
  if (const Assignment store(node);
      IsSubscript(store.target) && source.IsOnDevice(node) && IsAny(store.op.text(), "=", "+=")) {
    out.Respell(Kind::kAccumulate, node,
                fmt::format("atomicAdd(&{}, {})", store.target.text(), store.value.text()),
                store.IsPlain() ? kRare : kOccasional);
  }
  const Binary binary(node);
  if (!source.IsInteger(binary.left) || !source.IsInteger(binary.right)) return;
  if (binary.Is("*") && !Binary(binary.left) && !binary.left.Is("cast_expression"))
    out.Replace(Kind::kWiden, binary.left,
                {"(size_t)" + Code(binary.left).At(Code::kUnary), Code::kUnary}, kGuessed);
  // A division of integers where a real was meant.
  const Node above = Parenthesised(node).parent();
  if (binary.Is("/") && (source.SortOf(above) == Sort::kReal ||
                         source.SortOf(Assignment(above).target) == Sort::kReal)) {
    const std::optional<int64_t> whole = IntegerOf(binary.left);
    out.Replace(Kind::kPrecision, binary.left,
                whole ? out.idiom.Real(static_cast<double>(*whole))
                      : Code("(float)" + Code(binary.left).At(Code::kUnary), Code::kUnary),
                kUsual);
  }
}

}  // namespace heddle::fix
