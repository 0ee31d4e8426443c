#include "heddle/syntax/names.h"

namespace heddle::syntax {
namespace {

// The scope of Python's attributes.
constexpr Node kMembers;

enum class Meaning : uint8_t { kNothing, kUse, kDefinition, kMemberUse, kMemberDefinition };

bool IsComprehension(Node node) {
  return node.type().ends_with("_comprehension") || node.Is("generator_expression");
}

bool IsPythonTarget(Node node) {
  for (;; node = node.parent()) {
    const Node parent = node.parent();
    if (node.field() == "left") return parent.Is("assignment", "for_statement", "for_in_clause");
    if (node.field() == "name") return !parent.Is("keyword_argument");
    if (parent.Is("parameters", "lambda_parameters", "as_pattern_target", "splat_pattern"))
      return true;
    const bool unpacks =
        parent.Is("pattern_list", "tuple_pattern", "list_pattern", "list_splat_pattern",
                  "dictionary_splat_pattern", "typed_parameter") ||
        (parent.Is("tuple", "list") && parent.parent().Is("as_pattern_target"));
    if (!unpacks || node.field() == "type") return false;
  }
}

Meaning MeaningInPython(Node node) {
  const Node parent = node.parent();
  if (node.field() == "attribute")
    return IsPythonTarget(parent) ? Meaning::kMemberDefinition : Meaning::kMemberUse;
  if (node.field() == "alias") return Meaning::kDefinition;
  if (parent.Is("keyword_argument", "keyword_pattern") && node == parent.first())
    return Meaning::kNothing;
  if (parent.Is("global_statement", "nonlocal_statement")) return Meaning::kUse;
  if (parent.Is("as_pattern") && node != parent.first()) return Meaning::kDefinition;
  if (!parent.Is("dotted_name")) return IsPythonTarget(node) ? Meaning::kDefinition : Meaning::kUse;
  const Node owner = parent.parent();
  if (owner.type().ends_with("pattern")) {
    if (node != parent.first()) return Meaning::kMemberUse;
    return node == parent.last() && !owner.Is("class_pattern") ? Meaning::kDefinition
                                                               : Meaning::kUse;
  }
  const bool imported = owner.Is("import_statement", "import_from_statement") &&
                        parent.field() == "name" && node == parent.first();
  return imported ? Meaning::kDefinition : Meaning::kNothing;
}

bool IsCppDefinition(Node node) {
  const Node parent = node.parent();
  if (node.field() == "declarator" ||
      parent.Is("reference_declarator", "structured_binding_declarator",
                "type_parameter_declaration", "variadic_type_parameter_declaration",
                "variadic_declarator", "preproc_params")) {
    return true;
  }
  return node.field() == "name" &&
         (parent.type().ends_with("_specifier") ||
          parent.Is("preproc_def", "preproc_function_def", "namespace_definition", "enumerator",
                    "alias_declaration", "optional_type_parameter_declaration"));
}

bool IsCppScope(Node node) {
  return node.Is("compound_statement", "function_definition", "for_statement", "for_range_loop",
                 "lambda_expression", "template_declaration", "preproc_function_def") ||
         (node.Is("parameter_list") && !node.Enclosing("function_definition", "lambda_expression",
                                                       "declaration", "field_declaration")
                                            .Is("function_definition", "lambda_expression"));
}

}  // namespace

Names::Names(const Tree& tree) : symbol_of_(tree.nodes().size(), -1) {
  if (tree.is_python()) {
    ResolvePython(tree);
  } else {
    ResolveCpp(tree);
  }
}

const Symbol* Names::Of(Node identifier) const {
  return identifier && symbol_of_[identifier.id()] >= 0 ? &symbols_[symbol_of_[identifier.id()]]
                                                        : nullptr;
}

void Names::Define(Node identifier, Node scope) {
  const auto [entry, added] = index_.try_emplace({scope.id(), identifier.text()}, symbols_.size());
  if (added) symbols_.push_back({identifier.text(), scope, {}, {}});
  symbols_[entry->second].definitions.push_back(identifier);
  symbol_of_[identifier.id()] = entry->second;
}

bool Names::Use(Node identifier, Node scope) {
  const auto entry = index_.find({scope.id(), identifier.text()});
  if (entry == index_.end()) return false;
  symbols_[entry->second].uses.push_back(identifier);
  symbol_of_[identifier.id()] = entry->second;
  return true;
}

void Names::ResolvePython(const Tree& tree) {
  // A definition's name, defaults and annotations belong to the scope around it.
  std::vector<Node> scope_of(tree.nodes().size(), tree.root());
  std::map<std::pair<int, std::string_view>, Node> declared;  // By `global` or `nonlocal`.
  std::vector<std::pair<Node, Meaning>> uses;
  for (const Node node : tree.nodes()) {
    const Node parent = node.parent();
    if (!parent || !node.is_named()) continue;
    Node& scope = scope_of[node.id()] = scope_of[parent.id()];
    if (IsComprehension(parent) ||
        (parent.Is("function_definition", "class_definition", "lambda") &&
         (node.field() == "body" || node.field() == "parameters"))) {
      scope = parent;
    } else if (parent.type().ends_with("_parameter") &&
               (node.field() == "value" || node.field() == "type")) {
      scope = scope_of[scope.id()];
    }
    if (!node.Is("identifier")) continue;
    while (parent.Is("named_expression") && node.field() == "name" && IsComprehension(scope))
      scope = scope_of[scope.id()];
    if (parent.Is("global_statement", "nonlocal_statement")) {
      declared[{scope.id(), node.text()}] =
          parent.Is("global_statement") ? tree.root() : scope_of[scope.id()];
    }
    if (const auto outer = declared.find({scope.id(), node.text()}); outer != declared.end())
      scope = outer->second;

    const Meaning meaning = MeaningInPython(node);
    if (meaning == Meaning::kDefinition || meaning == Meaning::kMemberDefinition) {
      Define(node, meaning == Meaning::kMemberDefinition || scope.Is("class_definition") ? kMembers
                                                                                         : scope);
    } else if (meaning != Meaning::kNothing) {
      uses.emplace_back(node, meaning);
    }
  }
  for (const auto& [node, meaning] : uses) {
    if (meaning == Meaning::kMemberUse) {
      Use(node, kMembers);
      continue;
    }
    // A class's names are hidden from its methods.
    bool hidden = false;
    for (Node scope = scope_of[node.id()];; scope = scope_of[scope.id()]) {
      const bool is_class = scope.Is("class_definition");
      if (is_class && !hidden && Use(node, kMembers)) {
        Use(node,
            tree.root());  // The member may be another class's, so a global counts as used too.
        break;
      }
      if (!is_class && Use(node, scope)) break;
      if (!IsComprehension(scope)) hidden = true;
      if (scope != tree.root()) continue;
      unbound_.insert(node.text());
      break;
    }
  }
}

void Names::ResolveCpp(const Tree& tree) {
  std::vector<Node> scope_of(tree.nodes().size(), tree.root());
  std::vector<Node> uses;
  for (const Node node : tree.nodes()) {
    const Node parent = node.parent();
    if (!parent || !node.is_named()) continue;
    const Node scope = scope_of[node.id()] = IsCppScope(parent) ? parent : scope_of[parent.id()];
    if (!node.Is("identifier", "field_identifier", "type_identifier", "namespace_identifier"))
      continue;
    if (!IsCppDefinition(node)) {
      uses.push_back(node);
      continue;
    }
    const Node list =
        node.Enclosing("parameter_list", "template_parameter_list", "preproc_params",
                       "compound_statement", "field_declaration_list", "enumerator_list");
    Define(node,
           list && !list.Is("field_declaration_list", "enumerator_list") ? scope : tree.root());
  }
  for (const Node node : uses) {
    const bool qualified = node.Is("field_identifier") ||
                           (node.parent().Is("qualified_identifier") && node.field() == "name");
    Node scope = qualified ? tree.root() : scope_of[node.id()];
    while (!Use(node, scope)) {
      if (scope == tree.root()) {
        unbound_.insert(node.text());
        break;
      }
      scope = scope_of[scope.id()];
    }
  }
}

}  // namespace heddle::syntax
