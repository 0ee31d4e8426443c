#include "heddle/syntax/roles.h"

namespace heddle::syntax {
namespace {

// Python's assignment targets, parameters, imports and patterns.
bool IsInBindingPlace(Node node) {
  const Node parent = node.parent();
  if (node.field() == "left")
    return parent.Is("assignment", "augmented_assignment", "for_statement", "for_in_clause",
                     "assignment_expression");
  return parent.type().ends_with("pattern")
             ? !parent.Is("as_pattern") || node != parent.first()
             : parent.Is("pattern_list", "parameters", "lambda_parameters", "typed_parameter",
                         "dotted_name", "as_pattern_target", "global_statement",
                         "nonlocal_statement", "delete_statement", "aliased_import");
}

bool IsMisplaced(Node node) {
  const auto function = [&] {
    return node.Enclosing("function_definition", "lambda", "class_definition");
  };
  if (node.Is("block")) return !node.first();
  if (node.Is("return_statement", "yield") && node.is_named())
    return !function().Is("function_definition", "lambda");
  if (node.Is("await", "async") && !node.parent().Is("function_definition")) {
    return !function().Child("async") && !node.Enclosing("generator_expression");
  }
  if (node.Is("break_statement", "continue_statement")) {
    return !node.Enclosing("for_statement", "while_statement", "function_definition")
                .Is("for_statement", "while_statement");
  }
  if (node.Is("try_statement")) {
    return !node.Child("except_clause") && !node.Child("except_group_clause") &&
           (!node.Child("finally_clause") || node.Child("else_clause"));
  }
  if (!node.Is("argument_list", "parameters")) return false;
  bool named = false;
  for (const Node child : node.children()) {
    if (child.Is("list_splat_pattern", "keyword_separator") ||
        child.first().Is("list_splat_pattern"))
      return false;
    const bool has_name =
        child.Is("keyword_argument", "default_parameter", "typed_default_parameter");
    if (named && !has_name && child.text().substr(0, 1) != "*" && !child.Is("positional_separator"))
      return true;
    if (has_name) named = true;
  }
  return false;
}

}  // namespace

bool IsBlock(Node node) {
  return node.Is("block", "module", "compound_statement", "translation_unit", "declaration_list",
                 "field_declaration_list", "case_statement", "preproc_if", "preproc_ifdef",
                 "preproc_else", "preproc_elif");
}

bool IsStatement(Node node) {
  return node.is_named() && IsBlock(node.parent()) && !node.Is("comment", "line_continuation") &&
         (node.field().empty() || node.Is("case_clause"));
}

Node StatementOf(Node node) {
  while (node && !IsStatement(node)) node = node.parent();
  return node;
}

bool IsNumber(Node node) {
  return node.is_named() && node.Is("integer", "float", "number_literal");
}

bool IsLiteral(Node node) {
  return IsNumber(node) ||
         (node.is_named() &&
          node.Is("true", "false", "none", "null", "string_literal", "char_literal")) ||
         (node.Is("string") && !node.Child("interpolation"));
}

bool IsExpression(Node node) {
  if (!node.is_named()) return false;
  const std::string_view type = node.type();
  const bool valued = node.Is("identifier", "call", "attribute", "subscript", "string",
                              "concatenated_string", "list", "tuple", "set", "dictionary", "lambda",
                              "await", "expression_list", "qualified_identifier") ||
                      type.ends_with("_expression") || type.ends_with("_comprehension") ||
                      type.ends_with("_operator") || IsLiteral(node);
  if (!valued || IsInBindingPlace(node)) return false;
  const std::string_view field = node.field();
  return field != "name" && field != "attribute" && field != "declarator" && field != "type" &&
         field != "alias" &&
         !node.parent().Is("reference_declarator", "preproc_params", "preproc_include",
                           "using_declaration", "linkage_specification", "concatenated_string");
}

bool IsList(Node node) {
  return node.Is("argument_list", "list", "tuple", "set", "dictionary", "expression_list",
                 "pattern_list", "tuple_pattern", "with_clause", "parameters", "lambda_parameters",
                 "parameter_list", "initializer_list", "enumerator_list", "template_argument_list",
                 "template_parameter_list", "field_initializer_list", "global_statement",
                 "nonlocal_statement");
}

std::vector<Node> ParametersOf(Node function) {
  Node holder = function;
  while (holder && !holder["parameters"])
    holder = holder["declarator"]                ? holder["declarator"]
             : holder.Is("reference_declarator") ? holder.first()
                                                 : Node();
  return holder["parameters"].children();
}

Node DeclaredName(Node declarator) {
  Node node = declarator;
  while (node && !node.Is("identifier", "field_identifier", "type_identifier")) {
    if (node["declarator"] || node["name"]) {
      node = node["declarator"] ? node["declarator"] : node["name"];
    } else if (node.Is("reference_declarator", "parenthesized_declarator", "variadic_declarator",
                       "typed_parameter", "list_splat_pattern", "dictionary_splat_pattern",
                       "type_parameter_declaration", "variadic_type_parameter_declaration")) {
      node = node.first();
    } else {
      return {};
    }
  }
  return node;
}

Node WholeDefinition(Node definition) {
  return definition.parent().Is("decorated_definition", "template_declaration")
             ? definition.parent()
             : definition;
}

int CountMisplaced(const Tree& tree) {
  int count = 0;
  if (!tree.is_python()) return count;
  for (const Node node : tree.nodes()) count += IsMisplaced(node) ? 1 : 0;
  return count;
}

}  // namespace heddle::syntax
