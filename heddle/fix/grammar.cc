#include "heddle/fix/grammar.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <map>

#include "heddle/core/text.h"

namespace heddle::fix {
namespace {

constexpr int kNot = 3;

syntax::Language LanguageOf(Node binary) {
  return binary.Is("binary_expression") ? syntax::Language::kCpp : syntax::Language::kPython;
}

bool IsUnary(Node node) {
  return node.Is("unary_expression", "unary_operator", "cast_expression", "pointer_expression");
}

// The level that an expression needs in order to stand at `place` without parentheses.
int NeededAt(Node place) {
  const Node parent = place.parent();
  if (const Binary binary(parent); binary)
    return LevelOf(binary.op.text(), LanguageOf(parent)) + (place == binary.right ? 1 : 0);
  if (IsUnary(parent)) return Code::kUnary;
  if (parent.Is("not_operator")) return kNot;
  if (IsConditional(parent)) return Code::kLoosest + 1;
  if ((IsMember(parent) || IsSubscript(parent) || IsCall(parent)) && place == parent.first())
    return Code::kAtom;
  return Code::kLoosest;
}

}  // namespace

Binary::Binary(Node node) {
  if (node.Is("binary_expression", "binary_operator", "boolean_operator")) {
    left = node["left"];
    op = node["operator"];
    right = node["right"];
  } else if (node.Is("comparison_operator") && node.children().size() == 2) {
    left = node.first();
    op = node["operators"];
    right = node.last();
  }
}

Assignment::Assignment(Node node) {
  if (node.Is("init_declarator") && node.Child("=")) {
    target = syntax::DeclaredName(node);
    op = node.Child("=");
    value = node["value"];
  } else if (node.Is("assignment", "augmented_assignment", "assignment_expression")) {
    target = node["left"];
    op = node.Is("assignment") ? node.Child("=") : node["operator"];
    value = node["right"];
  }
}

Node Bare(Node expression) {
  while (expression.Is("parenthesized_expression")) expression = expression.first();
  return expression;
}

Node Parenthesised(Node expression) {
  // Those of `do ... while (a)` belong to the statement.
  while (expression.parent().Is("parenthesized_expression") &&
         !expression.parent().parent().Is("do_statement"))
    expression = expression.parent();
  return expression;
}

bool IsLoop(Node node) {
  return node.Is("for_statement", "while_statement", "for_range_loop", "do_statement");
}
bool IsConditional(Node node) { return node.Is("conditional_expression"); }
bool IsSubscript(Node node) { return node.Is("subscript", "subscript_expression"); }
bool IsMember(Node node) { return node.Is("attribute", "field_expression"); }
Node FunctionOf(Node node) { return node.Enclosing("function_definition"); }

Node LoopOf(Node node) {
  for (; node && !node.Is("function_definition"); node = node.parent()) {
    if (node.field() == "body" && IsLoop(node.parent())) return node.parent();
  }
  return {};
}

Node CounterOf(Node loop) {
  const Node start = loop["initializer"];
  return start.Is("assignment_expression") ? Assignment(start).target : syntax::DeclaredName(start);
}

Node BaseOf(Node expression) {
  while (expression && !expression.Is("identifier")) {
    if (Binary(expression) || IsMember(expression) || IsSubscript(expression)) {
      expression = expression.first();
    } else if (IsUnary(expression) || expression.Is("parenthesized_expression")) {
      expression = expression.last();
    } else if (IsCall(expression)) {
      // A method's object, or what a cast converts.
      const Node callee = expression["function"];
      expression = callee.Is("field_expression") ? callee : expression["arguments"].first();
    } else {
      return {};
    }
  }
  return expression;
}

Node CalleeOf(Node call) {
  Node callee = call["function"];
  while (callee && !callee.is_leaf()) {
    if (callee.Is("subscript")) {
      callee = callee["value"];
    } else {
      callee = IsMember(callee) ? callee.last() : callee["name"];
    }
  }
  return callee;
}

std::vector<Node> ArgumentsOf(Node call) {
  std::vector<Node> arguments = call["arguments"].children();
  std::erase_if(arguments, [](Node one) { return one.Is("keyword_argument", "dictionary_splat"); });
  return arguments;
}

Node ArgumentOf(Node call, std::string_view keyword, size_t position) {
  for (const Node argument : call["arguments"].children()) {
    if (argument.Is("keyword_argument") && argument["name"].text() == keyword)
      return argument["value"];
  }
  const std::vector<Node> arguments = ArgumentsOf(call);
  return position < arguments.size() ? arguments[position] : Node();
}

std::vector<Node> Operands(Node expression, std::string_view operators) {
  std::vector<Node> operands;
  for (Binary binary(expression); binary && Contains(operators, binary.op.text());
       binary = Binary(expression)) {
    operands.insert(operands.begin(), binary.right);
    expression = binary.left;
  }
  operands.insert(operands.begin(), expression);
  return operands;
}

std::vector<Node> IdentifiersIn(Node node) {
  std::vector<Node> inside = node.Subtree();
  std::erase_if(inside, [](Node one) {
    return !one.Is("identifier") || one.field() == "attribute" ||
           (one.field() == "name" && one.parent().Is("keyword_argument"));
  });
  return inside;
}

bool Mentions(Node node, std::string_view name) {
  return std::ranges::count(IdentifiersIn(node), name, &Node::text) > 0;
}

std::string Squeezed(std::string_view code) {
  std::string squeezed(code);
  std::erase_if(squeezed, [](unsigned char c) { return std::isspace(c) != 0; });
  return squeezed;
}

std::optional<int64_t> IntegerOf(Node number) {
  const std::string_view text = syntax::IsNumber(number) ? number.text() : "";
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  const bool is_whole =
      std::string_view(end, text.end()).find_first_not_of("uUlL") == std::string_view::npos;
  return error == std::errc() && is_whole ? std::optional(value) : std::nullopt;
}

std::optional<double> RealOf(std::string_view number) {
  if (number.starts_with("0x") || number.find_first_of(".eE") == std::string_view::npos) return {};
  double value = 0;
  const auto [end, error] = std::from_chars(number.begin(), number.end(), value);
  return error == std::errc() && number.end() - end <= 1 ? std::optional(value) : std::nullopt;
}

Code::Code(Node expression) {
  expression = Bare(expression);
  text = expression.text();
  if (const Binary binary(expression); binary) {
    level = LevelOf(binary.op.text(), LanguageOf(expression));
  } else if (expression.Is("not_operator")) {
    level = kNot;
  } else if (IsUnary(expression) || text.starts_with('-')) {
    level = kUnary;
  } else if (expression.Is("conditional_expression", "assignment_expression", "lambda",
                           "comparison_operator", "comma_expression")) {
    level = kLoosest;
  }
}

int LevelOf(std::string_view op, syntax::Language language) {
  static const std::map<std::string_view, int> kLevels{
      {"||", 1}, {"or", 1},  {"&&", 2},  {"and", 2}, {"|", 5},  {"^", 6},
      {"&", 7},  {"<<", 10}, {">>", 10}, {"+", 11},  {"-", 11}, {"*", 12},
      {"/", 12}, {"//", 12}, {"%", 12},  {"@", 12},  {"**", 14}};
  if (const auto found = kLevels.find(op); found != kLevels.end()) return found->second;
  if (language == syntax::Language::kPython) return 4;
  return IsAny(op, "==", "!=") ? 8 : 9;
}

syntax::Edit Put(Node place, const Code& code) {
  place = Bare(place);
  const Node whole = Parenthesised(place);
  // The author's own parentheses stay around any operand that has an operator.
  const bool is_operand = NeededAt(whole) > Code::kLoosest;
  if (whole != place && ((is_operand && code.level < Code::kUnary) || Contains(code.text, "\n")))
    return {place.span(), code.text};
  int needed = NeededAt(whole);
  // Nobody writes a + (b + c), nor a * (b * c).
  const Binary parent(whole.parent());
  if (code.level + 1 == needed && whole == parent.right &&
      (parent.Is("+", "&", "&&", "and") ||
       (parent.Is("*") && code.text.find_first_of("/%") == std::string::npos)))
    --needed;
  return {whole.span(), code.At(needed)};
}

}  // namespace heddle::fix
