#include "heddle/fix/source.h"

#include <algorithm>

#include "heddle/core/text.h"
#include "heddle/syntax/roles.h"

namespace heddle::fix {

using syntax::Node;

Source::Source(const std::string& text) : tree_(text, syntax::Language::kCpp), names_(tree_) {}

Node Source::InitialValue(Node identifier) const {
  const syntax::Symbol* symbol = names_.Of(identifier);
  if (symbol == nullptr) return {};
  Node declarator = symbol->definitions[0].parent();
  while (declarator.Is("pointer_declarator", "reference_declarator"))
    declarator = declarator.parent();
  return declarator["value"];
}

Sort Source::SortOf(Node expression) const {
  if (IsNumber(expression))
    return expression.text().starts_with("0x") ||
                   expression.text().find_first_of(".eE") == std::string_view::npos
               ? Sort::kInteger
               : Sort::kReal;
  if (expression.Is("parenthesized_expression", "unary_expression", "cast_expression",
                    "conditional_expression")) {
    return Contains(expression["type"].text(), "float") ? Sort::kReal : SortOf(expression.last());
  }
  if (expression.Is("binary_expression"))
    return std::max(SortOf(expression["left"]), SortOf(expression["right"]));
  if (expression.Is("subscript_expression")) return Sort::kReal;
  if (expression.Is("field_expression")) return Sort::kInteger;  // As blockIdx.x is.
  if (expression.Is("call_expression")) {
    const std::string_view callee = expression["function"].text();
    if (callee.starts_with("static_cast"))
      return Contains(callee, "float") || Contains(callee, "double") ? Sort::kReal : Sort::kInteger;
    return callee.ends_with("min") || callee.ends_with("max")
               ? SortOf(expression["arguments"].first())
               : Sort::kReal;
  }
  const syntax::Symbol* symbol = expression.Is("identifier") ? names_.Of(expression) : nullptr;
  if (symbol == nullptr) return Sort::kOther;
  const Node name = symbol->definitions[0];
  if (name.parent().Is("preproc_def"))
    return Contains(name.parent()["value"].text(), ".") ? Sort::kReal : Sort::kInteger;
  if (name.parent().Is("pointer_declarator", "array_declarator")) return Sort::kPointer;
  const std::string_view type =
      name.Enclosing("declaration", "parameter_declaration", "function_definition")["type"].text();
  if (name.parent().Is("function_declarator") && !Contains(type, "vector")) return Sort::kOther;
  if (Contains(type, "vector") || Contains(type, "array")) return Sort::kPointer;
  if (type == "auto")
    return InitialValue(expression).Covers(expression) ||
                   Mentions(InitialValue(expression), name.text())
               ? Sort::kOther
               : SortOf(InitialValue(expression));
  for (const char* word : {"float", "double", "half"}) {
    if (Contains(type, word)) return Sort::kReal;
  }
  return Contains(type, "int") || Contains(type, "size_t") || Contains(type, "long") ||
                 Contains(type, "unsigned") || Contains(type, "diff_t")
             ? Sort::kInteger
             : Sort::kOther;
}

std::vector<Node> Source::Visible(Node place, Sort sort) const {
  std::vector<Node> visible;
  for (const syntax::Symbol& symbol : names_.symbols()) {
    const Node name = symbol.definitions[0];
    const Node declarator = name.Enclosing("init_declarator");
    if (symbol.scope.Covers(place) && name.id() < place.id() && !declarator.Covers(place) &&
        SortOf(name) == sort)
      visible.push_back(name);
  }
  std::sort(visible.begin(), visible.end(), [](Node a, Node b) { return a.id() > b.id(); });
  return visible;
}

syntax::Edit Source::InsertAfter(Node statement, const std::string& code) const {
  const syntax::Text& text = tree_.text();
  // After a comment on the same line, but not after more code there.
  const size_t line_end = text.LinesOf({statement.span().end, statement.span().end}).end - 1;
  const std::string_view rest =
      Trim(text.View({statement.span().end, std::max(line_end, statement.span().end)}));
  const size_t at = rest.starts_with("//") ? line_end : statement.span().end;
  return {{at, at}, "\n" + std::string(text.IndentAt(statement.span().begin)) + code};
}

syntax::Edit Source::InsertBefore(Node statement, const std::string& code) const {
  const size_t at = statement.span().begin;
  return {{at, at}, code + "\n" + std::string(tree_.text().IndentAt(at))};
}

std::string Grouped(Node expression) {
  const std::string text(expression.text());
  return expression.Is("binary_expression", "conditional_expression") ? "(" + text + ")" : text;
}

bool Mentions(Node node, std::string_view name) {
  const std::vector<Node> inside = node.Subtree();
  return std::any_of(inside.begin(), inside.end(),
                     [&](Node leaf) { return leaf.is_leaf() && leaf.text() == name; });
}

Node BaseOf(Node expression) {
  while (expression.Is("subscript_expression")) expression = expression["argument"];
  return expression;
}

bool IsExponential(Node call) {
  return call.Is("call_expression") && Contains(call["function"].text(), "exp");
}

}  // namespace heddle::fix
