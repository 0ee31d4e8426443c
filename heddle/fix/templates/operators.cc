// Templates that change, regroup or remove an operator.

#include <fmt/format.h>

#include <map>

#include "heddle/fix/templates/proposals.h"

namespace heddle::fix {
namespace {

bool IsOne(Node node) { return IntegerOf(Bare(node)) == 1; }

// As `n + tile - 1` and `n + 31` are.
bool IsRoundedUp(Node dividend, Node divisor) {
  const Binary sum(Bare(dividend));
  const std::optional<int64_t> tile = IntegerOf(divisor);
  return (sum.Is("-") && IsOne(sum.right) && Binary(sum.left).Is("+")) ||
         (sum.Is("+") && tile && IntegerOf(sum.right) == *tile - 1);
}

void OnDivision(Node node, const Binary& division, Proposals& out) {
  const Source& source = out.source;
  if (division.Is(">>")) {
    const std::optional<int64_t> bits = IntegerOf(division.right);
    const Code rest = bits && *bits < 31
                          ? Code(std::to_string((1 << *bits) - 1))
                          : source.Combine(source.Combine("1", "<<", division.right), "-", "1");
    out.Replace(Kind::kCeiling, division.left, source.Combine(division.left, "+", rest), kCommon);
    return;
  }
  if (IsRoundedUp(division.left, division.right)) return;
  // An index is divided to find its tile, and a count to count them.
  double cost = source.flow().IsVarying(division.left) ? kOccasional : kUsual;
  const Binary above(Parenthesised(node).parent());
  const Binary inside(Bare(division.left));
  for (const Code& code : out.idiom.CeilDivs(division.left, division.right)) {
    out.Replace(Kind::kCeiling, node, code, cost);
    if (above.Is("+") && IsOne(above.right))
      out.Replace(Kind::kCeiling, above.op.parent(), code, cost + 1);
    cost += 2;
  }
  // An attempt at rounding up that is not quite right.
  if (inside.Is("+", "-") &&
      (IsOne(inside.right) || inside.right.text() == division.right.text())) {
    out.Replace(Kind::kCeiling, node, out.idiom.CeilDivs(inside.left, division.right).back(),
                kCommon);
  }
}

void OnComparison(Node node, const Binary& test, Proposals& out) {
  if (test.Is("==", "!=")) {
    // If `rank == 8` should have held, the 8 is more likely wrong than the sense of the test.
    const double extra = test.Is("==") && IntegerOf(test.right) > 1 ? kUncommon : 0;
    out.Respell(Kind::kOperator, test.op, test.Is("==") ? "!=" : "==", kCommon + extra);
    for (const char* other : {"<", ">", "<=", ">="})
      out.Respell(Kind::kOperator, test.op, other, kUncommon + extra);
    return;
  }
  const std::string direction(test.op.text().substr(0, 1));
  const std::string opposite = direction == "<" ? ">" : "<";
  const bool is_strict = test.op.text().size() == 1;
  // Indices count from 0, so `i < n` and `i >= n` are the usual forms.
  double cost = test.Is("<=", ">") ? kUsual : kCommon;
  if (test.Is("<") && IsLoop(node.parent())) cost = kOccasional;
  // `j > i` is plainer than `j >= i + 1`.
  if (IsOne(Binary(test.left).right) || IsOne(Binary(test.right).right)) cost += 3;
  out.Respell(Kind::kComparison, test.op, is_strict ? direction + "=" : direction, cost);
  out.Respell(Kind::kOperator, test.op, is_strict ? opposite : opposite + "=", kOccasional);
  out.Respell(Kind::kOperator, test.op, is_strict ? opposite + "=" : opposite, kOccasional);
  out.Respell(Kind::kOperator, test.op, "==", kRare);
  // `i + tile <= n` stops before a partial tile, and `i + tile < n` before the last one.
  if (test.Is("<=") && Binary(test.left).Is("+")) {
    out.Replace(Kind::kCeiling, node, out.source.Combine(Binary(test.left).left, "<", test.right),
                kCommon);
  }
}

void ChangeOperator(Node node, const Binary& binary, Proposals& out) {
  using Others = std::vector<std::pair<std::string, double>>;
  static const std::map<std::string_view, Others> kOthers{
      {"+", {{"-", kCommon}, {"*", kOccasional}}},
      {"-", {{"+", kCommon}, {"*", kRare}, {"/", kRare}}},
      {"*", {{"/", kCommon}, {"+", kOccasional}, {"-", kRare}}},
      {"/", {{"*", kCommon}, {"%", kCommon}, {"//", kCommon}, {"-", kRare}}},
      {"//", {{"%", kCommon}, {"/", kOccasional}, {"*", kOccasional}}},
      {"%", {{"/", kCommon}, {"*", kRare}}},
      {"<<", {{">>", kCommon}}},
      {">>", {{"<<", kCommon}}},
      {"&", {{"|", kCommon}}},
      {"|", {{"&", kCommon}}},
      {"&&", {{"||", kCommon}}},
      {"||", {{"&&", kCommon}}},
      {"and", {{"or", kCommon}, {"&", kOccasional}}},
      {"or", {{"and", kCommon}}}};
  const auto found = kOthers.find(binary.op.text());
  if (found == kOthers.end()) return;
  const Source& source = out.source;
  const Sort sort = source.SortOf(node);
  const bool are_integers = source.IsInteger(binary.left) && source.IsInteger(binary.right);
  const syntax::Language language = source.tree().language();
  for (auto [op, cost] : found->second) {
    if (IsAny(op, "%", "//") && !are_integers) continue;
    if (op == "//" && !source.is_python()) continue;
    if (source.SortOf(binary.left) == Sort::kPointer && !IsAny(op, "+", "-")) continue;
    if (op == "/" && source.is_python() && sort == Sort::kInteger && !binary.Is("//")) op = "//";
    // Indices are mostly sums of products, so an edit away from that is seldom right.
    // What is left of a size is the exception.
    const bool leaves_rest = op == "-" && binary.Is("+") && are_integers &&
                             !source.flow().IsVarying(binary.left) &&
                             source.flow().IsVarying(binary.right);
    if (sort != Sort::kReal && binary.Is("+", "*") && !IsAny(op, "+", "*") && !leaves_rest)
      cost += 3;
    if (sort == Sort::kPointer && binary.Is("+")) cost += 2;
    // Changing the token alone regroups the neighbours, as the slip that is undone has done.
    out.Respell(Kind::kOperator, binary.op, op, cost);
    if (LevelOf(op, language) != LevelOf(binary.op.text(), language))
      out.Replace(Kind::kOperator, node, source.Combine(binary.left, op, binary.right), cost + 1);
  }
}

void DropOperands(Node node, const Binary& binary, Proposals& out) {
  const Source& source = out.source;
  for (const Node kept : {binary.left, binary.right}) {
    const Node dropped = kept == binary.left ? binary.right : binary.left;
    if (source.SortOf(dropped) == Sort::kPointer) continue;
    if (IsOne(dropped) && binary.Is("+", "-")) {
      out.Replace(Kind::kPlusOne, node, kept, kUsual);
    } else {
      const double cost = syntax::IsNumber(dropped) ? kOccasional - 1 : kUncommon - 1;
      out.Replace(Kind::kDrop, node, kept, syntax::IsNumber(kept) ? kRare : cost);
    }
  }
  // `n / 8 * 8` and `n - tile + 1` leave out what is left over.
  const Binary inner(Bare(binary.left));
  if (source.IsInteger(node) && ((binary.Is("*") && inner.Is("/", "//")) ||
                                 (binary.Is("+") && inner.Is("-") && IsOne(binary.right))))
    out.Replace(Kind::kCeiling, node, inner.left, kCommon);
}

// Appends what the operators + - * / join, down to the parentheses.
void Flatten(Node node, std::vector<Node>& operands) {
  const Binary binary(node);
  if (!binary.Is("+", "-", "*", "/")) return operands.push_back(node);
  Flatten(binary.left, operands);
  Flatten(binary.right, operands);
}

// Puts parentheses around a few operands in a row that hold a sum, and stand beside a product.
void AddParentheses(Node formula, Proposals& out) {
  constexpr size_t kMostInside = 4;
  const syntax::Text& text = out.source.tree().text();
  std::vector<Node> operands;
  Flatten(formula, operands);
  const auto multiplies = [&](size_t left) {
    return left < operands.size() - 1 &&
           text.View({operands[left].span().end, operands[left + 1].span().begin})
                   .find_first_of("*/") != std::string_view::npos;
  };
  for (size_t first = 0; first < operands.size(); ++first) {
    bool has_sum = false;
    for (size_t last = first + 1; last < std::min(operands.size(), first + kMostInside); ++last) {
      has_sum = has_sum || !multiplies(last - 1);
      if (!has_sum || !((first > 0 && multiplies(first - 1)) || multiplies(last))) continue;
      const syntax::Span span{operands[first].span().begin, operands[last].span().end};
      out.Add(Kind::kRegroup, {{span, fmt::format("({})", text.View(span))}},
              kUncommon + static_cast<double>(last - first - 1) / 2);
    }
  }
}

void Regroup(Node node, const Binary& binary, Proposals& out) {
  const Source& source = out.source;
  const auto is_arithmetic = [](const Binary& one) {
    return one.Is("+", "-", "*", "/", "//", "%");
  };
  const auto differ = [&](const Binary& one) {
    return is_arithmetic(one) && !(one.op.text() == binary.op.text() && one.Is("+", "*"));
  };
  if (!is_arithmetic(binary)) return;
  const std::string_view op = binary.op.text();
  if (const Binary left(Bare(binary.left)); differ(left) && source.SortOf(node) != Sort::kPointer) {
    out.Replace(
        Kind::kRegroup, node,
        source.Combine(left.left, left.op.text(), source.Combine(left.right, op, binary.right)),
        kUncommon);
  }
  // In `a + b * c - d` the last factor may have been `(c - d)`.
  if (const Binary product(Binary(binary.left).right);
      binary.Is("+", "-") && product.Is("*", "/")) {
    out.Add(Kind::kRegroup,
            {Put(product.right, source.Combine(product.right, op, binary.right)),
             {{binary.left.span().end, node.span().end}, ""}},
            kUncommon);
  }
  if (const Binary right(Bare(binary.right)); differ(right)) {
    const Binary before(binary.left);
    // In a longer sum, only the nearest term joins.
    const Node near = before.Is("+") && binary.Is("+") ? before.right : binary.left;
    const Code joined =
        source.Combine(source.Combine(near, op, right.left), right.op.text(), right.right);
    if (source.SortOf(near) != Sort::kPointer) {
      out.Replace(Kind::kRegroup, node,
                  near == binary.left ? joined : source.Combine(before.left, "+", joined),
                  kUncommon);
    }
  }
  // `sqrt(variance) + eps` is `sqrt(variance + eps)` gone wrong, and the other way round.
  const Node divisor = Binary(binary.left).Is("/") ? Binary(binary.left).right : binary.left;
  const std::vector<Node> arguments = ArgumentsOf(Bare(divisor));
  if (arguments.size() == 1 && source.SortOf(node) == Sort::kReal) {
    const syntax::Span rest{binary.left.span().end, node.span().end};
    out.Add(Kind::kRegroup,
            {Put(arguments[0], source.Combine(arguments[0], op, binary.right)), {rest, ""}},
            kOccasional);
  }
  if (const Node call = node.parent().parent(); IsCall(call) &&
                                                call["arguments"].children().size() == 1 &&
                                                source.SortOf(node) == Sort::kReal) {
    const Code inner(fmt::format("{}({})", call["function"].text(), Code(binary.left).text));
    out.Replace(Kind::kRegroup, call, source.Combine(inner, op, binary.right), kUncommon);
  }
}

void OnAssignment(Node node, const Assignment& assignment, Proposals& out) {
  const Source& source = out.source;
  if (node.Is("init_declarator") || assignment.target.Is("pattern_list")) return;
  const std::string_view op = assignment.op.text();
  const Variable target = source.names().Of(BaseOf(assignment.target));
  if (target != nullptr && target->definitions[0] == assignment.target) return;
  if (op == "=") {
    const bool carries = target != nullptr && LoopOf(node) &&
                         !LoopOf(node).Covers(target->definitions[0]) &&
                         !Mentions(assignment.value, target->name);
    const bool is_plain_name = assignment.target.Is("identifier");
    const double cost = carries ? (is_plain_name ? kUsual : kCommon) : kOccasional;
    out.Respell(Kind::kAccumulate, assignment.op, "+=", cost);
    for (const char* other : {"*=", "-=", "/="})
      out.Respell(Kind::kAccumulate, assignment.op, other, cost + 3);
    return;
  }
  out.Respell(Kind::kOverwrite, assignment.op, "=", op == "+=" ? kCommon : kUncommon);
  const std::map<std::string_view, std::string_view> inverse{
      {"+=", "-="}, {"-=", "+="}, {"*=", "/="}, {"/=", "*="}, {">>=", "<<="}, {"<<=", ">>="}};
  for (const auto& [other, _] : inverse) {
    const bool is_inverse = inverse.contains(op) && inverse.at(op) == other;
    if (other == op || (!is_inverse && other.size() > 2)) continue;
    out.Respell(
        Kind::kOperator, assignment.op, std::string(other),
        is_inverse ? (op == "+=" ? kOccasional : kCommon) : (other == "+=" ? kOccasional : kRare));
  }
}

}  // namespace

void ProposeOperators(Node node, Proposals& out) {
  const Source& source = out.source;
  if (const Binary binary(node); binary) {
    const bool are_integers = source.IsInteger(binary.left) && source.IsInteger(binary.right);
    if (binary.Is("/", "//", ">>") && are_integers) OnDivision(node, binary, out);
    if (binary.IsOrdering() || binary.Is("==", "!=")) {
      OnComparison(node, binary, out);
    } else {
      ChangeOperator(node, binary, out);
      DropOperands(node, binary, out);
      Regroup(node, binary, out);
      if (!Binary(node.parent()).Is("+", "-", "*", "/")) AddParentheses(node, out);
    }
    if (binary.Is("-", "/", "//", "%") && source.SortOf(node) != Sort::kPointer) {
      // What is left of a size is the size less an index.
      const bool is_backwards =
          binary.Is("-") ? !source.flow().IsVarying(binary.right) && !syntax::IsNumber(binary.right)
                         : source.IsConstant(binary.left);
      out.Replace(Kind::kSwap, node, source.Combine(binary.right, binary.op.text(), binary.left),
                  source.IsInteger(node) && !is_backwards ? kUncommon - 1 : kOccasional - 1);
    }
  }
  if (const Assignment assignment(node); assignment) OnAssignment(node, assignment, out);
  if (node.Is("unary_expression", "unary_operator", "not_operator"))
    out.Replace(Kind::kOperator, node, node.last(), kCommon + 1);
  if (IsConditional(node)) {
    const Node yes = source.is_python() ? node.first() : node["consequence"];
    out.Add(Kind::kSwap, {Put(yes, node.last()), Put(node.last(), yes)}, kOccasional);
    for (const Node kept : {yes, node.last()}) out.Replace(Kind::kDrop, node, kept, kUncommon);
  }
  // A loop over a block's or a grid's threads that steps by one.
  if (node.Is("update_expression") && IsLoop(node.parent())) {
    for (const Node size : source.SizesAt(node)) {
      out.Respell(Kind::kIndexTerm, node, fmt::format("{} += {}", node.first().text(), size.text()),
                  source.flow().IsVarying(node.parent()["initializer"].last()["value"])
                      ? kOccasional
                      : kGuessed);
    }
  }
}

}  // namespace heddle::fix
