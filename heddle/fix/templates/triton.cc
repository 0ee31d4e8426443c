// Templates for Triton and its launchers: masks, padding, types, broadcasts and layouts.

#include <fmt/format.h>

#include <algorithm>

#include "heddle/core/text.h"
#include "heddle/fix/templates/conditions.h"
#include "heddle/syntax/edits.h"

namespace heddle::fix {
namespace {

// Masks of two dims are made from pairs of this many of the likeliest conditions.
constexpr size_t kMostConditionsToPair = 6;
// Where `load` and `store` take their masks.
constexpr size_t kMaskOfLoad = 1;
constexpr size_t kMaskOfStore = 2;

syntax::Edit AddArgument(Node call, const std::string& text) {
  const size_t end = call["arguments"].last().span().end;
  return {{end, end}, ", " + text};
}

// The conditions, and for a matrix also those that have a part for each dim.
std::vector<Condition> MasksFor(Node guarded, Node place, const Source& source) {
  std::vector<Condition> masks = ConditionsFor(guarded, place, Node(), source);
  if (source.sorts().ShapeOf(guarded, place).value_or(Shape(2)).size() < 2) return masks;
  const size_t count = std::min(masks.size(), kMostConditionsToPair);
  for (size_t i = 0; i < count; ++i) {
    for (size_t j = 0; j < i; ++j) {
      const auto index = [](const Condition& one) { return Split(one.code.text, "<")[0]; };
      if (index(masks[i]) == index(masks[j])) continue;
      const bool is_row = Contains(masks[i].code.text, "[:, None]");
      masks.push_back({source.Combine(masks[is_row ? i : j].code, "&", masks[is_row ? j : i].code),
                       "", std::max(masks[i].cost, masks[j].cost) + 0.5});
    }
  }
  return masks;
}

void OnAccess(Node call, Proposals& out) {
  const Source& source = out.source;
  const bool loads = CalleeOf(call).text() == "load";
  const Node address = ArgumentOf(call, "pointer", 0);
  if (!address) return;
  if (CalleeOf(source.ValueBefore(address, call)).text() == "make_block_ptr") {
    const Node checked = ArgumentOf(call, "boundary_check", std::string::npos);
    for (const char* dims : {"(0, 1)", "(0,)", "(1,)"}) {
      out.Add(Kind::kGuard,
              {checked ? syntax::Edit{checked.span(), dims}
                       : AddArgument(call, fmt::format("boundary_check={}", dims))},
              kCommon);
    }
    if (loads && !Contains(call.text(), "padding_option"))
      out.Add(Kind::kPadding, {AddArgument(call, "padding_option=\"zero\"")}, kOccasional);
    return;
  }
  const Node mask = ArgumentOf(call, "mask", loads ? kMaskOfLoad : kMaskOfStore);
  const Node other = ArgumentOf(call, "other", kMaskOfLoad + 1);
  const std::vector<std::pair<std::string, double>> fillers{{out.idiom.Real(0).text, 0},
                                                            {out.idiom.MinusInfinity().text, 1},
                                                            {out.idiom.Real(1).text, 4}};
  if (mask && loads && !other) {
    for (const auto& [filler, cost] : fillers)
      out.Add(Kind::kPadding, {AddArgument(call, "other=" + filler)}, kUsual + cost);
  }
  const bool is_block = source.sorts().ShapeOf(address, call) != Shape();
  for (const Condition& condition : MasksFor(address, call, source)) {
    if (mask) {
      out.Replace(Kind::kGuard, mask, condition.code, kUncommon + 1 + condition.cost);
      continue;
    }
    const double cost = (is_block ? kUsual : kUncommon) + condition.cost;
    if (!loads || other) {
      out.Add(Kind::kGuard, {AddArgument(call, "mask=" + condition.code.text)}, cost);
      continue;
    }
    for (const auto& [filler, extra] : fillers)
      out.Add(Kind::kGuard,
              {AddArgument(call, fmt::format("mask={}, other={}", condition.code.text, filler))},
              cost + extra);
  }
}

// Padding that has been computed with is no longer what the load has made it.
void MaskValue(Node value, double base, Proposals& out) {
  const Source& source = out.source;
  if (source.SortOf(value) != Sort::kReal ||
      IsAny(CalleeOf(value).text(), "load", "where", "zeros", "full") ||
      source.sorts().ShapeOf(value, value) == Shape())
    return;
  for (const Condition& condition : ConditionsFor(value, value, Node(), source)) {
    for (const Code& filler : {out.idiom.Real(0), out.idiom.MinusInfinity()}) {
      out.Replace(Kind::kMask, value,
                  fmt::format("{}where({}, {}, {})", out.idiom.triton(), condition.code.text,
                              Code(value).text, filler.text),
                  base + condition.cost + (filler.level == Code::kUnary ? 1 : 0));
    }
  }
}

void Convert(Kind kind, Node value, std::string_view type, double cost, Proposals& out) {
  if (CalleeOf(value.parent().parent()).text() == "to") return;
  out.Replace(kind, value,
              fmt::format("{}.to({}{})", Code(value).At(Code::kAtom), out.idiom.triton(), type),
              cost);
}

void OnKernelCall(Node call, Proposals& out) {
  const Source& source = out.source;
  const std::string& tl = out.idiom.triton();
  const std::string_view callee = CalleeOf(call).text();
  const Node first = call["arguments"].first();
  if (IsAny(callee, "load", "store") || callee.starts_with("atomic_")) OnAccess(call, out);
  if (callee == "load") Convert(Kind::kPrecision, call, "float32", kUncommon, out);
  if (callee == "program_id") Convert(Kind::kWiden, call, "int64", kRare, out);
  if (callee == "zeros" && ArgumentOf(call, "dtype", 1)) {
    out.Replace(Kind::kInfinity, call,
                fmt::format("{}full({}, {}, {})", tl, first.text(), out.idiom.MinusInfinity().text,
                            call["arguments"].last().text()),
                kOccasional);
  }
  if (callee == "full" && ArgumentOf(call, "dtype", 2)) {
    out.Replace(Kind::kReset, call,
                fmt::format("{}zeros({}, {})", tl, first.text(), call["arguments"].last().text()),
                syntax::IsNumber(ArgumentOf(call, "value", 1)) ? kUsual - 1 : kCommon);
  }
  if (callee == "dot") {
    if (!Contains(call.text(), "input_precision") && !Contains(call.text(), "allow_tf32"))
      out.Add(Kind::kPrecision, {AddArgument(call, "input_precision=\"ieee\"")}, kUncommon);
    for (const Node operand : ArgumentsOf(call))
      out.Replace(Kind::kAxis, operand, fmt::format("{}trans({})", tl, Code(operand).text),
                  kUncommon);
    if (const Node sum = Assignment(call.parent()).target;
        Assignment(call.parent()).IsPlain() && ArgumentsOf(call).size() == 2) {
      const size_t end = ArgumentsOf(call)[1].span().end;
      out.Add(Kind::kAccumulate, {{{end, end}, fmt::format(", {}", sum.text())}}, kCommon);
    }
  }
  if (IsAny(callee, "sum", "max", "min", "cumsum") && first) {
    MaskValue(first, kOccasional + 1, out);
    Convert(Kind::kPrecision, first, "float32", kRare, out);
  }
  if (source.CallsLibrary(call, "exp") && first) {
    const bool is_matrix = source.sorts().ShapeOf(first, call).value_or(Shape()).size() == 2;
    const std::string peak = fmt::format("{}max({}, axis={}){}", tl, Code(first).text,
                                         is_matrix ? 1 : 0, is_matrix ? "[:, None]" : "");
    if (!Binary(first))
      out.Replace(Kind::kSubtractMax, first, source.Combine(first, "-", peak), kUncommon);
  }
}

// Only one program, or only those within a size, may run the statement and those that feed it.
void AddBranch(Node statement, Proposals& out) {
  constexpr size_t kMostStatements = 3;
  const Source& source = out.source;
  const Assignment assignment(statement.first());
  if (assignment && assignment.IsPlain() &&
      source.ValueBefore(assignment.target, statement) == Node())
    return;
  std::vector<std::pair<std::string, double>> tests;
  for (const Node index : source.IndicesAt(statement)) {
    if (source.sorts().ShapeOf(index, statement) == Shape())
      tests.emplace_back(fmt::format("{} == 0", index.text()), 0);
  }
  for (const Condition& condition : ConditionsFor(statement, statement, Node(), source)) {
    const bool is_scalar =
        std::ranges::all_of(Split(condition.code.text, " "), [&](std::string_view word) {
          const auto found = source.trace().values.find(
              {std::string(FunctionOf(statement)["name"].text()), std::string(word)});
          return !Contains(word, "[") &&
                 (found == source.trace().values.end() || found->second.back().shape.empty());
        });
    if (is_scalar) tests.emplace_back(condition.code.text, 1 + condition.cost);
  }
  const std::vector<Node> siblings = statement.parent().children();
  auto first = std::ranges::find(siblings, statement);
  // A name that the statement alone reads moves in with it.
  for (size_t count = 1; count < kMostStatements && first != siblings.begin(); ++count, --first) {
    const Variable fed = source.names().Of(Assignment(first[-1].first()).target);
    if (fed == nullptr || fed->uses.empty() ||
        fed->uses.back().id() > statement.Subtree().back().id() ||
        fed->definitions[0].id() < first[-1].id())
      break;
  }
  const syntax::Span span{first->span().begin, statement.span().end};
  const std::string inner = std::string(source.tree().text().IndentAt(span.begin)) + "    ";
  for (const auto& [test, cost] : tests) {
    out.Add(Kind::kBranch,
            {{span, fmt::format("if {}:\n{}{}", test, inner,
                                syntax::Reindent(source.tree(), span, inner).bytes())}},
            kUncommon - 1 + cost);
  }
}

// A loop over tiles that steps by one, or that starts at 0 in every program.
void CompleteRange(Node call, Proposals& out) {
  const std::vector<Node> arguments = ArgumentsOf(call);
  if (arguments.size() == 1) {
    for (const Node start : out.source.IndicesAt(call))
      out.Respell(Kind::kIndexTerm, arguments[0],
                  fmt::format("{}, {}", start.text(), arguments[0].text()), kGuessed);
  }
  // A start of 0 is seldom written but for the sake of a step.
  const double extra = !arguments.empty() && IntegerOf(arguments[0]) == 0 ? -2 : 3;
  for (const Node step : !arguments.empty() && arguments.size() < 3 ? out.source.SizesAt(call)
                                                                    : std::vector<Node>()) {
    out.Respell(Kind::kIndexTerm, arguments.back(),
                fmt::format("{}{}, {}", arguments.size() == 1 ? "0, " : "", arguments.back().text(),
                            step.text()),
                (out.source.IsConstant(step) ? kCommon : kUncommon) + extra);
  }
}

// Tensors that a kernel gets without their strides must lie densely.
void MakeContiguous(Node function, Proposals& out) {
  const Source& source = out.source;
  const std::vector<Node> statements = function["body"].children();
  const auto first =
      std::ranges::find_if(statements, [](Node one) { return !one.first().Is("string"); });
  std::vector<std::string> names;
  std::vector<std::string> copies;
  for (const Node parameter :
       first == statements.end() ? std::vector<Node>() : syntax::ParametersOf(function)) {
    const Node name = syntax::DeclaredName(parameter);
    if (source.sorts().ShapeOf(name, *first).value_or(Shape()).empty()) continue;
    names.emplace_back(name.text());
    copies.push_back(names.back() + ".contiguous()");
    out.Add(Kind::kContiguous, {source.InsertBefore(*first, names.back() + " = " + copies.back())},
            kOccasional + 1);
  }
  if (names.size() > 1) {
    out.Add(Kind::kContiguous,
            {source.InsertBefore(*first, Join(names, ", ") + " = " + Join(copies, ", "))},
            kUncommon);
  }
}

void OnLauncherValue(Node node, Proposals& out) {
  const Source& source = out.source;
  const Node above = node.parent();
  const bool is_passed = above.Is("argument_list", "keyword_argument");
  const bool is_kept = Assignment(above).value == node || above.Is("expression_list");
  const bool is_tensor =
      !source.sorts().ShapeOf(node, node).value_or(Shape()).empty() ||
      IsAny(CalleeOf(node).text(), "view", "reshape", "transpose", "t", "permute");
  if (is_tensor && (is_kept || (is_passed && node.Enclosing("call")["function"].Is("subscript"))))
    out.Replace(Kind::kContiguous, node, Code(node).At(Code::kAtom) + ".contiguous()",
                is_kept ? kOccasional : kOccasional + 1);
  if (above.Is("generator_expression", "list_comprehension") && node.field() == "body")
    out.Replace(Kind::kContiguous, node, Code(node).At(Code::kAtom) + ".contiguous()", kOccasional);
  if (source.IsInteger(node) && (is_kept || is_passed) && !syntax::IsNumber(node) &&
      !out.idiom.triton().empty() && !Contains(node.text(), "next_power_of_2"))
    out.Replace(Kind::kCeiling, node, fmt::format("triton.next_power_of_2({})", Code(node).text),
                kRare);
}

void OnType(Node node, Proposals& out) {
  const std::string_view name = node["attribute"].text();
  const bool is_given = node.parent().Is("keyword_argument", "argument_list");
  if (IsAny(name, "float16", "bfloat16", "half")) {
    out.Respell(Kind::kPrecision, node["attribute"], "float32", kUsual);
  } else if (IsAny(name, "int8", "int16", "int32", "uint8")) {
    out.Respell(Kind::kWiden, node["attribute"], "int64", name == "int32" ? kUncommon : kCommon);
    out.Respell(Kind::kPrecision, node["attribute"], "float32", kOccasional);
  } else if (IsAny(name, "dtype", "element_ty") && is_given) {
    out.Replace(Kind::kPrecision, node,
                (out.source.IsOnDevice(node) ? out.idiom.triton() : "torch.") + "float32",
                kUncommon);
  }
}

}  // namespace

void ProposeForTriton(Node node, Proposals& out) {
  const Source& source = out.source;
  if (node.Is("attribute")) OnType(node, out);
  if (node.Is("slice") && node.text() == ":") {
    for (const Node other : node.parent().children()) {
      if (other.Is("none"))
        out.Add(Kind::kAxis, {{node.span(), "None"}, {other.span(), ":"}}, kCommon);
    }
  }
  if (node.Is("keyword_argument") && IsAny(node["value"].text(), "\"tf32\"", "'tf32'"))
    out.Respell(Kind::kPrecision, node["value"], "\"ieee\"", kUncommon);
  if (node.Is("function_definition") && !source.IsOnDevice(node.first())) MakeContiguous(node, out);
  if (node.Is("expression_statement") && source.IsOnDevice(node)) AddBranch(node, out);
  if (node.Is("call") && CalleeOf(node).text().ends_with("range") &&
      CalleeOf(node).text() != "arange")
    CompleteRange(node, out);
  if (!syntax::IsExpression(node) || node.field() == "function") return;
  if (!source.IsOnDevice(node)) {
    OnLauncherValue(node, out);
    return;
  }
  if (node.Is("call")) OnKernelCall(node, out);
  if (Assignment(node.parent()).value == node) MaskValue(node, kUncommon, out);
  const Binary above(node.parent());
  if (!above || !node.Is("identifier")) return;
  if (above.Is("*") && node == above.left && source.IsInteger(node) &&
      source.flow().IsVarying(node))
    Convert(Kind::kWiden, node, "int64", kGuessed, out);
  // One value for each row, which is spread over the columns unless it is told otherwise.
  if (source.sorts().ShapeOf(node, node).value_or(Shape()).size() == 1 &&
      source.sorts().ShapeOf(node.parent(), node).value_or(Shape(2)).size() == 2)
    out.Replace(Kind::kAxis, node, std::string(node.text()) + "[:, None]", kOccasional);
}

}  // namespace heddle::fix
