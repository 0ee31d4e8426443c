// Templates that put another value in the place of one, or exchange two.

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "heddle/core/text.h"
#include "heddle/fix/templates/proposals.h"

namespace heddle::fix {
namespace {

// Swaps grow with the square of a statement's names, and pairs of them with the fourth power. The
// second limit is the number of swaps among seven names.
constexpr size_t kMostNamesToSwap = 12;
constexpr size_t kMostSwapsToPair = 21;
// Names that are declared at most this many tokens apart tend to play the same part.
constexpr int kNeighbours = 25;
constexpr double kGainOfSameName = 4;

bool IsParameter(Variable variable) {
  return variable != nullptr && variable->definitions[0].Enclosing("parameter_list", "parameters");
}

// What it costs that `other` is unlike the value `own`, which stands where it is to go.
double Unlikeness(Node own, Node other, const Source& source) {
  const Variable own_name = source.names().Of(own);
  const Variable other_name = source.names().Of(other);
  const std::optional<int64_t> number = source.NumberOf(own, own);
  double cost = number && number == source.NumberOf(other, own) ? kIdle : 0;
  if (source.IsInteger(own) && source.flow().IsVarying(own) != source.flow().IsVarying(other))
    cost += 3;
  if (own.type() != other.type()) cost += 2;
  if (IsSubscript(other) && !source.is_python()) cost += 2;
  if (own_name != nullptr && other_name != nullptr) {
    if (IsParameter(own_name) != IsParameter(other_name)) cost += 1;
    if (std::abs(own_name->definitions[0].id() - other_name->definitions[0].id()) > kNeighbours)
      cost += 1;
  }
  const std::optional<Shape> own_shape = source.sorts().ShapeOf(own, own);
  const std::optional<Shape> other_shape = source.sorts().ShapeOf(other, own);
  if (own_shape && other_shape && own_shape != other_shape)
    cost += own_shape->size() == other_shape->size() ? 1 : 3;
  // A stride and a size are used in different ways.
  if (own_name != nullptr && other_name != nullptr && source.IsInteger(own) &&
      !source.IsUnused(other) && source.IsStride(own) != source.IsStride(other))
    cost += 1;
  return cost;
}

// The expression that a value is an operand of, whole.
Node ChainOf(Node value) {
  const Node above = Parenthesised(value).parent();
  return Binary(above) || above.Is("argument_list") ? above : value;
}

// The parameter of one of the program's own functions that the value is passed to, or null.
Node ParameterFor(Node value, const Source& source) {
  while (value.parent().Is("cast_expression", "parenthesized_expression")) value = value.parent();
  const Node call = value.parent().parent();
  const Variable callee = IsCall(call) ? source.names().Of(CalleeOf(call)) : nullptr;
  if (callee == nullptr ||
      syntax::DeclaredName(FunctionOf(callee->definitions[0])) != callee->definitions[0])
    return {};
  const std::vector<Node> arguments = ArgumentsOf(call);
  const std::vector<Node> parameters = syntax::ParametersOf(FunctionOf(callee->definitions[0]));
  const size_t position = std::ranges::find(arguments, value) - arguments.begin();
  return position < std::min(arguments.size(), parameters.size())
             ? syntax::DeclaredName(parameters[position])
             : Node();
}

// `value != -100` tests an integer, and `value < 0.5f` a real.
void RenameToSortOfLiteral(Node node, Proposals& out) {
  const Source& source = out.source;
  const Binary test(node.parent());
  if (!(test.IsOrdering() || test.Is("==", "!=")) || test.left != node ||
      !IdentifiersIn(test.right).empty())
    return;
  const Sort sort = source.SortOf(test.right);
  if (sort == source.SortOf(node) || sort == Sort::kOther) return;
  for (const Node other : source.ValuesAt(node, sort))
    out.Replace(Kind::kRename, node, other, kOccasional);
}

void Rename(Node node, Proposals& out) {
  const Source& source = out.source;
  const Sort sort = source.SortOf(node);
  if (sort == Sort::kOther || node.parent().Is("update_expression")) return;
  const Binary above(Parenthesised(node).parent());
  const Node sibling = Bare(above.left.Covers(node) ? above.right : above.left);
  const std::vector<Node> beside = ChainOf(node).children();
  const bool is_repeated = std::ranges::count(beside, node.text(), &Node::text) > 1;
  const Node parameter = ParameterFor(node, source);
  for (const Node other : source.ValuesAt(node, sort)) {
    if (other.text() == node.text() || (!other.Is("identifier") && Mentions(other, node.text())))
      continue;
    // `a - a`, `a < a` and `a = a` say nothing.
    if (other.text() == sibling.text() && !above.Is("*")) continue;
    if (other.text() == Assignment(node.parent()).target.text()) continue;
    double cost = kOccasional + Unlikeness(node, other, source) - (is_repeated ? 2 : 0);
    if (std::ranges::count(beside, other.text(), &Node::text) > 0) cost += 2;
    // A value tends to keep its name as it is handed down.
    if (parameter.text() == other.text()) cost -= kGainOfSameName;
    // Nobody returns a value twice.
    if (node.parent().parent().Is("return_statement") &&
        node.parent().Is("expression_list", "tuple") && Mentions(node.parent(), other.text()))
      cost += kOccasional;
    // Each part of a loop's head is about its counter.
    const Node part = Binary(node.parent()) || Assignment(node.parent()) ? node.parent() : Node();
    if (IsLoop(part.parent()) && CounterOf(part.parent()).text() == other.text() &&
        !Mentions(part, other.text()))
      cost = node == part.first() ? -kCommon : kCommon;
    const bool is_real_size = sort == Sort::kInteger && source.IsConstant(node) &&
                              !source.IsConstant(other) && !source.flow().IsVarying(other);
    // A tile's size belongs in an index, and seldom in a bound or in a mean.
    if (is_real_size && (above.IsOrdering() || source.SortOf(above.op.parent()) == Sort::kReal))
      cost -= 3;
    out.Replace(is_real_size ? Kind::kRealSize : Kind::kRename, node, other, cost);
  }
}

// What is assigned to.
void RenameTarget(Node node, Proposals& out) {
  const Node counter = CounterOf(node.parent().parent());
  if (counter && counter.text() != node.text()) out.Replace(Kind::kRename, node, counter, -kCommon);
  const Variable own = out.source.names().Of(node);
  if (own == nullptr || own->definitions[0] == node) return;
  for (const Node other : out.source.ValuesAt(node, out.source.SortOf(node))) {
    if (other.Is("identifier") && other.text() != node.text() && !out.source.IsConstant(other))
      out.Replace(Kind::kRename, node, other, kUncommon + Unlikeness(node, other, out.source));
  }
}

// CUDA's built-in coordinates, which the function need not use anywhere yet.
void RenameCoordinate(Node node, Proposals& out) {
  static constexpr std::string_view kNames[] = {"threadIdx", "blockIdx", "blockDim", "gridDim"};
  const ptrdiff_t own = std::ranges::find(kNames, node.first().text()) - std::begin(kNames);
  if (own == std::ssize(kNames)) return;
  out.Respell(Kind::kRename, node.first(), std::string(kNames[own ^ 1]), kCommon + 1);
  for (const char* axis : {"x", "y", "z"}) {
    if (node.last().text() != axis)
      out.Respell(Kind::kAxis, node.last(), axis, *axis == 'z' ? kOccasional + 1 : kCommon);
  }
}

void SwapNeighbours(const std::vector<Node>& list, double cost, Proposals& out) {
  const Source& source = out.source;
  for (size_t i = 0; i < list.size(); ++i) {
    for (size_t j = 0; j < i; ++j) {
      if (source.SortOf(list[i]) != source.SortOf(list[j]) || list[i].text() == list[j].text())
        continue;
      const std::optional<int64_t> number = source.NumberOf(list[i], list[i]);
      const bool is_idle = number && number == source.NumberOf(list[j], list[i]);
      out.Add(Kind::kSwap, {{list[j].span(), list[i].text()}, {list[i].span(), list[j].text()}},
              cost + std::min<double>(static_cast<double>(i - j - 1), 4) + (is_idle ? kIdle : 0));
    }
  }
}

// Two values change places throughout a statement, and for an index two more do as well.
void SwapWithin(Node statement, Proposals& out) {
  const Source& source = out.source;
  std::map<std::string_view, std::vector<Node>> uses;
  for (const Node node : statement.Subtree()) {
    if (source.IsValue(node) && source.SortOf(node) != Sort::kOther &&
        (node.Is("identifier", "field_expression") || IsCall(node)))
      uses[node.text()].push_back(node);
  }
  if (uses.size() > kMostNamesToSwap) return;
  std::vector<syntax::Edits> swaps;
  for (auto a = uses.begin(); a != uses.end(); ++a) {
    const Node first = a->second[0];
    for (auto b = std::next(a); b != uses.end(); ++b) {
      const Node second = b->second[0];
      if (source.SortOf(first) != source.SortOf(second) || first.Covers(second) ||
          second.Covers(first))
        continue;
      syntax::Edits edits;
      for (const Node node : a->second) edits.push_back({node.span(), b->first});
      for (const Node node : b->second) edits.push_back({node.span(), a->first});
      // To swap the operands of + or * changes nothing.
      if (edits.size() == 2 && first.parent() == second.parent() &&
          (Binary(first.parent()) || first.parent().Is("argument_list")))
        continue;
      out.Add(Kind::kSwap, edits, kOccasional + Unlikeness(first, second, source));
      if (source.IsInteger(first) && edits.size() == 2) swaps.push_back(edits);
    }
    // The same wrong name twice.
    for (const Node other : a->second.size() > 1 ? source.ValuesAt(first, source.SortOf(first))
                                                 : std::vector<Node>()) {
      syntax::Edits edits;
      for (const Node node : a->second) edits.push_back({node.span(), other.text()});
      if (other.Is("identifier") && !uses.contains(other.text()))
        out.Add(Kind::kRename, edits, kUncommon + Unlikeness(first, other, source));
    }
  }
  for (size_t i = 0; i < swaps.size() && swaps.size() <= kMostSwapsToPair; ++i) {
    for (size_t j = 0; j < i; ++j) {
      const syntax::Edits both{swaps[i][0], swaps[i][1], swaps[j][0], swaps[j][1]};
      std::set<size_t> places;
      for (const syntax::Edit& edit : both) places.insert(edit.span.begin);
      if (places.size() == both.size()) out.Add(Kind::kSwap, both, kGuessed + 2);
    }
  }
}

// Two statements of the same form may each have a name that the other should.
void SwapWithNext(Node statement, Proposals& out) {
  const std::vector<Node> siblings = statement.parent().children();
  const auto next = std::ranges::find(siblings, statement) + 1;
  const std::vector<Node> own = IdentifiersIn(statement);
  const std::vector<Node> other =
      next < siblings.end() ? IdentifiersIn(*next) : std::vector<Node>();
  for (size_t i = 0; own.size() == other.size() && i < own.size(); ++i) {
    if (out.source.IsValue(own[i]) && out.source.IsValue(other[i]) &&
        out.source.IsVisible(other[i], statement))
      SwapNeighbours({own[i], other[i]}, kCommon, out);
  }
}

// `row * width + column` is `column * height + row` in the other layout.
void Transpose(Node node, Proposals& out) {
  const Source& source = out.source;
  const Binary sum(node);
  const Binary product(sum.left);
  if (!sum.Is("+") || !product.Is("*") || !source.IsInteger(node)) return;
  for (const Node size : source.SizesAt(node)) {
    if (size.text() == product.right.text()) continue;
    out.Replace(Kind::kSwap, node,
                source.Combine(source.Combine(sum.right, "*", size), "+", product.left), kUncommon);
  }
}

}  // namespace

void ProposeNames(Node node, Proposals& out) {
  const Source& source = out.source;
  if (source.IsValue(node)) {
    Rename(node, out);
    RenameToSortOfLiteral(node, out);
  }
  if (node.Is("identifier") &&
      (Assignment(node.parent()).target == node || node.parent().Is("update_expression")))
    RenameTarget(node, out);
  if (node.Is("field_expression")) RenameCoordinate(node, out);
  for (const Node sibling : source.SiblingsOf(node))
    out.Respell(Kind::kRename, node["field"], std::string(sibling.text()), kOccasional);
  if (node.Is("subscript_expression") && node["argument"].Is("subscript_expression"))
    SwapNeighbours({node["argument"]["indices"].first(), node["indices"].first()}, kCommon + 1,
                   out);
  Transpose(node, out);
  if (IsCall(node)) {
    // The order matters to few functions of a library.
    const bool commutes =
        IsAny(CalleeOf(node).text(), "min", "max", "fmaxf", "fminf", "maximum", "minimum");
    if (!commutes) SwapNeighbours(ArgumentsOf(node), kCommon + 1, out);
  } else if (node.Is("tuple", "list", "pattern_list", "tuple_pattern", "expression_list",
                     "initializer_list", "kernel_call_syntax") ||
             (node.Is("argument_list") && !IsCall(node.parent()))) {
    SwapNeighbours(node.children(), kCommon + 1, out);
  }
  if (node.Is("function_definition")) {
    std::vector<Node> names;
    for (const Node parameter : syntax::ParametersOf(node)) {
      if (syntax::DeclaredName(parameter)) names.push_back(syntax::DeclaredName(parameter));
    }
    SwapNeighbours(names, kRare, out);
  }
  if (!node.Is("expression_statement", "declaration", "return_statement")) return;
  SwapWithin(node, out);
  SwapWithNext(node, out);
}

}  // namespace heddle::fix
