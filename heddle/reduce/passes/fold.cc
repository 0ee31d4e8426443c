#include <charconv>
#include <optional>

#include "heddle/reduce/passes/passes.h"
#include "heddle/syntax/roles.h"

namespace heddle::reduce {
namespace {

using syntax::Node;
using Value = std::optional<int64_t>;

// Small enough that no operation on two of them overflows.
constexpr int64_t kLargest = int64_t{1} << 31;

// Only where Python and C++ agree, which for division means operands that are not negative.
Value ApplyOperator(std::string_view op, int64_t a, int64_t b, bool python) {
  if (op == "+") return a + b;
  if (op == "-") return a - b;
  if (op == "*") return a * b;
  if (a < 0 || b < 0) return std::nullopt;
  if (op == (python ? "//" : "/") && b != 0) return a / b;
  if (op == "%" && b != 0) return a % b;
  if (op == "<<" && b < 31) return a << b;
  if (op == ">>" && b < 31) return a >> b;
  if (op == "&") return a & b;
  if (op == "|") return a | b;
  if (op == "^") return a ^ b;
  return std::nullopt;
}

Value SizeOfType(std::string_view type) {
  if (type == "char") return 1;
  if (type == "short" || type == "half" || type == "__half") return 2;
  if (type == "int" || type == "unsigned" || type == "float") return 4;
  return type == "double" ? Value(8) : std::nullopt;
}

// `values` holds those of the node's descendants.
Value Evaluate(Node node, const std::vector<Value>& values, bool python) {
  const auto of = [&](Node operand) { return operand ? values[operand.id()] : std::nullopt; };
  const std::string_view text = node.text();
  if (IsNumber(node)) {
    int64_t value = 0;
    const bool decimal = std::from_chars(text.begin(), text.end(), value).ptr == text.end() &&
                         (text.size() == 1 || text[0] != '0');
    return decimal && (value != 0 || text == "0") ? Value(value) : std::nullopt;
  }
  if (node.Is("parenthesized_expression")) return of(node.first());
  if (node.Is("sizeof_expression")) return SizeOfType(node["type"].text());
  if (node.Is("unary_operator", "unary_expression") && text[0] == '-' && of(node.first()))
    return -*of(node.first());
  if (!node.Is("binary_operator", "binary_expression") || !of(node["left"]) || !of(node["right"]))
    return std::nullopt;
  return ApplyOperator(node["operator"].text(), *of(node["left"]), *of(node["right"]), python);
}

}  // namespace

Changes FoldConstants(const View& view) {
  const std::vector<Node>& nodes = view.tree.nodes();
  std::vector<Value> values(nodes.size());
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    const Value value = Evaluate(*node, values, view.tree.is_python());
    if (value && *value > -kLargest && *value < kLargest) values[node->id()] = value;
  }
  Changes changes;
  for (const Node node : nodes) {
    if (!values[node.id()] || IsNumber(node) || values[node.parent().id()] ||
        node.field() == "condition")
      continue;
    changes.push_back({{{node.span(), std::to_string(*values[node.id()])}}});
  }
  return changes;
}

}  // namespace heddle::reduce
