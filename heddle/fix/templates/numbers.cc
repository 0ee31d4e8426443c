// Templates that change a literal.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "heddle/core/text.h"
#include "heddle/fix/templates/proposals.h"

namespace heddle::fix {
namespace {

// A smaller integer is a step or an axis, and does not stand for a size.
constexpr int64_t kSmallestSize = 3;
// A number beyond this may stand for infinity.
constexpr double kLargestOrdinary = 999;
// Those of GELU and its derivative, of a change of an exponential's base, and of rotary embeddings.
constexpr double kFamiliar[] = {0.044715,   0.134145,   0.7978845608, 0.70710678, 0.3989422804,
                                1.44269504, 0.69314718, 1.702,        10000};

// With its sign, which only some grammars put inside the literal.
Node Signed(Node number) {
  const Node above = number.parent();
  return above.Is("unary_expression", "unary_operator") ? above : number;
}

// Whether it is a value by itself, such as a start or a filler, and no operand.
bool StandsAlone(Node number) {
  const Node above = Parenthesised(Signed(number)).parent();
  return !Binary(above) && !IsSubscript(above) && !above.Is("subscript_argument_list");
}

// Whether that value would make the literal needless, which another template sees to.
bool IsNeutral(Node number, double value) {
  const Binary above(Parenthesised(number).parent());
  const bool is_first = above.left.Covers(number);
  return (value == 0 && (above.Is("+", "*") || (above.Is("-", "/", "//", "%") && !is_first))) ||
         (value == 1 && (above.Is("*") || (above.Is("/", "//", "%") && !is_first)));
}

std::vector<Node> LiteralsBeside(Node number) {
  std::vector<Node> literals = FunctionOf(number).Subtree();
  std::erase_if(literals, [&](Node one) { return !syntax::IsNumber(one) || one == number; });
  return literals;
}

bool PicksAxis(Node number) {
  const Node above = Signed(number).parent();
  const Node call = number.Enclosing("call");
  return (above.Is("subscript") && Contains(above.first().text(), "shape")) ||
         (above.Is("keyword_argument") && IsAny(above["name"].text(), "axis", "dim")) ||
         (above.Is("argument_list") &&
          IsAny(CalleeOf(call).text(), "program_id", "num_programs", "stride", "size", "sum", "max",
                "min", "mean", "cumsum"));
}

void OnInteger(Node node, int64_t value, Proposals& out) {
  const Source& source = out.source;

  const auto propose = [&](Kind kind, int64_t other, double cost) {
    if (other == value || IsNeutral(node, static_cast<double>(other))) return;

    out.Respell(kind, node, std::to_string(other), cost);
  };
  if (PicksAxis(node)) {
    for (const int64_t axis : {0, 1, 2, -1, -2, 3}) {
      const double cost =
          axis >= 0 && std::abs(axis - value) == 1 && axis < 2 ? kCommon : kOccasional;
      if (axis != value || Signed(node) != node)
        out.Respell(Kind::kAxis, Signed(node), std::to_string(axis),
                    axis < -1 || axis > 2 ? kUncommon : cost);
    }
    return;
  }
  // Counting starts at 0, and steps by 1.
  const bool is_start = StandsAlone(node) && value == 1;
  if (value <= 2)
    propose(Kind::kConstant, value - 1, value == 0 ? kRare : is_start ? kUsual : kCommon);
  propose(Kind::kConstant, value + 1, value == 0 ? kUncommon - 1 : kOccasional);
  if (value >= 2) {
    const bool is_even = value % 2 == 0;
    propose(Kind::kConstant, value - 1, kOccasional);
    propose(Kind::kConstant, value * 2, is_even ? kCommon + 1 : kUncommon);
    propose(Kind::kConstant, value * 2 + 1, is_even ? kGuessed : kOccasional);
    propose(Kind::kConstant, value / 2, kCommon + 1);
    propose(Kind::kConstant, value * 4, kUncommon);
    for (const Node other : LiteralsBeside(node))
      propose(Kind::kConstant, IntegerOf(other).value_or(value), kUncommon);
  }
  const Binary above(Parenthesised(node).parent());
  for (const Node name : source.ValuesAt(node, Sort::kInteger)) {
    if (Mentions(above.op.parent(), name.text())) continue;
    const bool is_size = !source.flow().IsVarying(name);
    double cost = is_size == (value > 0) ? kRare - 1 : kGuessed;
    if (value >= kSmallestSize && is_size) cost = kOccasional + 1;

    out.Replace(value >= kSmallestSize ? Kind::kRealSize : Kind::kRename, node, name,
                name.Is("identifier") ? cost : cost + 1);
  }
}

void OnReal(Node node, double value, Proposals& out) {
  const auto propose = [&](Kind kind, double other, double cost) {
    if (other != value && !IsNeutral(node, other))
      out.Replace(kind, node, out.idiom.Real(other), cost);
  };
  const bool stands_alone = StandsAlone(node);
  if (stands_alone) {
    const bool is_huge = std::abs(value) > kLargestOrdinary;
    const bool is_negative = value < 0 || Signed(node) != node;
    out.Replace(Kind::kInfinity, Signed(node), out.idiom.MinusInfinity(),
                is_huge && is_negative ? kUsual : kCommon);
    if (value != 0)
      out.Replace(Kind::kReset, Signed(node), out.idiom.Real(0), value == 1 ? kUsual : kCommon);
  }
  propose(Kind::kConstant, 1, value == 0 && stands_alone ? kOccasional + 1 : kCommon + 1);
  for (const Node name : out.source.ValuesAt(node, Sort::kReal))
    out.Replace(Kind::kRename, node, name, name.Is("identifier") ? kRare - 1 : kGuessed);
  if (value == 0) return;
  // The denominator of a sigmoid.
  const Binary above(Parenthesised(node).parent());
  for (const Node name : value == 1 && above.Is("/") && above.right.Covers(node)
                             ? out.source.ValuesAt(node, Sort::kReal)
                             : std::vector<Node>()) {
    const Code fading =
        out.idiom.Call("exp", Sort::kReal, {"-" + Code(name).At(Code::kUnary)}, node);
    out.Replace(Kind::kRealTerm, node, out.source.Combine(node, "+", fading), kOccasional);
  }
  const auto closeness = [&](double other) {
    return std::min(std::abs(std::log2(std::abs(other / value))), 3.0);
  };
  for (const double other : out.hints.constants)
    propose(Kind::kConstant, std::copysign(other, value), kCommon + closeness(other));
  for (const double other : kFamiliar)
    propose(Kind::kConstant, std::copysign(other, value), kCommon + 2 * closeness(other));
  for (const Node other : LiteralsBeside(node)) {
    const double number = RealOf(other.text()).value_or(0);
    if (number != 0)
      propose(Kind::kConstant, std::copysign(number, value), kOccasional + closeness(number));
  }
  // By way of the digits, so that 1e-5 / 10 is written as 1e-6.
  const auto rounded = [](double number) { return std::stod(fmt::format("{:.12g}", number)); };
  for (const double factor : {2.0, 0.5, -1.0})
    propose(Kind::kConstant, value * factor, kOccasional);
  for (const double factor : {10.0, 0.1, 100.0, 0.01, 0.001})
    propose(Kind::kConstant, rounded(value * factor), kOccasional + std::abs(std::log10(factor)));
  for (const double other : {value - 1, value + 1, 0.5, 2.0, 3.0})
    propose(Kind::kConstant, rounded(other), kUncommon);
}

// -FLT_MAX is finite, and FLT_MIN is above 0.
bool IsLimitOfType(Node node) {
  return IsAny(node.text(), "FLT_MAX", "FLT_MIN", "DBL_MAX", "DBL_MIN") ||
         (IsCall(node) && Contains(node["function"].text(), "numeric_limits") &&
          CalleeOf(node).text() != "infinity");
}

bool IsInfinity(Node node) {
  return (node.Is("identifier") && IsAny(node.text(), "INFINITY", "CUDART_INF_F", "HUGE_VALF")) ||
         (node.Is("attribute") && node.last().text() == "inf") ||
         (IsCall(node) && (CalleeOf(node).text() == "infinity" ||
                           (CalleeOf(node).text() == "float" && Contains(node.text(), "inf"))));
}

}  // namespace

void ProposeNumbers(Node node, Proposals& out) {
  if (const std::optional<int64_t> value = IntegerOf(node)) {
    const Node above = Signed(node).parent();
    const bool fills = (above.Is("keyword_argument") && above["name"].text() == "other") ||
                       (CalleeOf(above.parent()).text() == "where" && above.Is("argument_list"));
    const bool is_real = fills || out.source.SortOf(Assignment(above).target) == Sort::kReal ||
                         (IsConditional(above) && out.source.SortOf(above) == Sort::kReal);
    if (is_real) {
      OnReal(node, static_cast<double>(*value), out);
    } else if (std::abs(*value) < std::numeric_limits<int32_t>::max()) {
      OnInteger(node, *value, out);
    }
  } else if (syntax::IsNumber(node) && RealOf(node.text())) {
    OnReal(node, *RealOf(node.text()), out);
  }
  if (IsLimitOfType(node))
    out.Replace(Kind::kInfinity, Signed(node), out.idiom.MinusInfinity(), kUsual);
  if (IsInfinity(node)) {
    out.Replace(Kind::kReset, Signed(node), out.idiom.Real(0), kCommon + 1);
    if (!Binary(node.parent()).Is("-"))
      out.Replace(Kind::kInfinity, Signed(node), out.idiom.MinusInfinity(), kUsual);
  }
  if (node.Is("true", "false")) {
    const std::string opposite = node.Is("true") ? "false" : "true";
    out.Respell(Kind::kConstant, node, out.source.is_python() ? Capitalised(opposite) : opposite,
                kOccasional);
  }
}

}  // namespace heddle::fix
