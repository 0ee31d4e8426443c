#include "heddle/syntax/edits.h"

#include "heddle/core/text.h"
#include "heddle/syntax/roles.h"
#include "heddle/syntax/tokens.h"

namespace heddle::syntax {
namespace {

bool BindsTightly(Node form) {
  return IsLiteral(form) || IsCall(form) || form.type().ends_with("_comprehension") ||
         form.Is("identifier", "attribute", "subscript", "string", "list", "tuple", "set",
                 "dictionary", "generator_expression", "parenthesized_expression",
                 "field_expression", "subscript_expression", "qualified_identifier",
                 "initializer_list", "sizeof_expression");
}

bool TakesAnyExpression(Node place) {
  const Node parent = place.parent();
  if (parent.Is("subscript")) return place.field() == "subscript";
  if (parent.Is("assignment_expression")) return place.field() == "right";
  return (IsList(parent) && !parent.Is("template_argument_list")) ||
         parent.type().ends_with("_statement") || parent.type().ends_with("_comprehension") ||
         parent.Is("assignment", "augmented_assignment", "keyword_argument",
                   "parenthesized_expression", "pair", "interpolation", "init_declarator",
                   "condition_clause", "subscript_argument_list", "default_parameter",
                   "for_in_clause", "generator_expression", "array_declarator");
}

}  // namespace

Edit DeleteStatement(const Tree& tree, Node statement) {
  Span span = statement.span();
  const std::string& bytes = tree.text().bytes();
  while (span.size() > 0 && std::isspace(static_cast<unsigned char>(bytes[span.end - 1])))
    --span.end;
  if (!tree.is_python()) {
    // The semicolon of a class or an access label's colon is not part of its node.
    const size_t next = bytes.find_first_not_of(" \t", span.end);
    if (next != std::string::npos && bytes[next] == (statement.Is("access_specifier") ? ':' : ';'))
      span.end = next + 1;
    return {span, Text("_", Text::kStatementGap)};
  }
  const bool opens_block =
      statement.parent().Is("block") && statement.parent().first() == statement;
  return {span, Text("pass", Text::kStatementGap | (opens_block ? Text::kKeepsBlock : 0))};
}

Edit DeleteElement(Node element) { return {element.span(), Text("_", Text::kElementGap)}; }

Edit Delete(const Tree& tree, Span span) {
  const Text& text = tree.text();
  const Span lines = text.LinesOf(span);
  const std::string_view before = text.View({lines.begin, span.begin});
  if (Trim(before).empty()) {
    if (Trim(text.View({span.end, lines.end})).empty()) return {lines, {}};
    return {{span.begin, std::min(lines.end, text.bytes().find_first_not_of(' ', span.end))}, {}};
  }
  // Blanks that keep two words apart must stay.
  if (span.end < text.size() && IsWordByte(text.bytes()[span.end])) return {span, {}};
  return {{lines.begin + before.find_last_not_of(" \t") + 1, span.end}, {}};
}

Edit ReplaceExpression(Node expression, Text code, Node form) {
  const bool bare_tuple =
      form.Is("expression_list", "comma_expression") &&
      !expression.parent().Is("assignment", "return_statement", "expression_statement");
  const bool number_before_dot = IsNumber(form) && expression.parent().Is("attribute");
  // Python lets a line break only inside brackets.
  const bool breaks_line = Contains(code.bytes(), "\n") && form.type().ends_with("_operator");
  if (bare_tuple || number_before_dot || breaks_line ||
      !(BindsTightly(form) || TakesAnyExpression(expression)))
    code = "(" + code + ")";
  return {expression.span(), std::move(code)};
}

Text Rewrite(const Tree& tree, Span span, Edits edits) {
  for (Edit& edit : edits) edit.span = {edit.span.begin - span.begin, edit.span.end - span.begin};
  return Apply(tree.text().Slice(span), edits);
}

Text Reindent(const Tree& tree, Span statements, std::string_view indent) {
  const Text& text = tree.text();
  const std::string_view old = text.IndentAt(statements.begin);
  Edits edits;
  for (size_t line = statements.begin; (line = text.LinesOf({line, line}).end) < statements.end;) {
    const Node newline = tree.At({line - 1, line});
    const bool in_string =
        newline.Is("string", "string_content", "escape_sequence", "raw_string_content");
    if (!in_string && text.View({line, statements.end}).starts_with(old) &&
        text.bytes()[line] != '\n') {
      edits.push_back({{line, line + old.size()}, indent});
    }
  }
  return Rewrite(tree, statements, std::move(edits));
}

Span StatementsOf(Node block) { return {block.first().span().begin, block.last().span().end}; }

}  // namespace heddle::syntax
