#include <algorithm>
#include <unordered_map>

#include "heddle/reduce/passes/passes.h"
#include "heddle/syntax/edits.h"
#include "heddle/syntax/roles.h"

namespace heddle::reduce {
namespace {

using syntax::Node;
using syntax::Symbol;

size_t ItemsOf(Node import) { return import.children().size() - (import["module_name"] ? 1 : 0); }

// What can go if nothing uses the name that `identifier` binds: its statement, or its item in an
// import. Null for parameters, loop variables and the like.
Node DefinitionOf(Node identifier) {
  const Node statement = StatementOf(identifier);
  if (statement.Is("import_statement", "import_from_statement")) {
    return ItemsOf(statement) == 1 ? statement : identifier.parent();
  }
  const Node owner = identifier.Enclosing(
      "parameters", "lambda", "parameter_list", "template_parameter_list", "preproc_params",
      "for_in_clause", "named_expression", "enumerator", "block", "compound_statement");
  if (statement.Covers(owner) ||
      (statement.type().ends_with("_statement") && !statement.Is("expression_statement")) ||
      statement.Is("case_clause", "for_range_loop", "namespace_definition")) {
    return {};
  }
  return statement;
}

// Names that are used without being written.
bool IsCalledImplicitly(const Symbol& symbol, Node definition) {
  const Node body = definition["body"];
  const bool does_nothing = body.first().Is("pass_statement") && body.first() == body.last();
  return symbol.name == "main" ? body.Is("compound_statement")
                               : symbol.name.starts_with("__") && symbol.name.ends_with("__") &&
                                     body && !does_nothing;
}

// Definitions that nothing uses, then those that only they use, and so on.
std::vector<Node> FindUnused(const Program& program, const std::set<std::string_view>& kept) {
  std::unordered_map<const Symbol*, int> uses_left;
  std::unordered_map<int, int> names_in_use;  // For each definition, by its id.
  std::vector<bool> counted(program.tree.nodes().size());
  std::vector<const Symbol*> unused;
  for (const Symbol& symbol : program.names.symbols()) {
    const Node first = DefinitionOf(symbol.definitions[0]);
    int& uses = uses_left[&symbol] =
        kept.contains(symbol.name) || IsCalledImplicitly(symbol, first) ? 1 : 0;
    for (const Node use : symbol.uses) {
      counted[use.id()] = !first.Covers(use);
      uses += counted[use.id()] ? 1 : 0;
    }
    for (const Node identifier : symbol.definitions) ++names_in_use[DefinitionOf(identifier).id()];
    if (uses == 0) unused.push_back(&symbol);
  }
  std::vector<Node> definitions;
  std::unordered_map<int, size_t> items_gone;  // From each import.
  for (size_t i = 0; i < unused.size(); ++i) {
    for (const Node identifier : unused[i]->definitions) {
      const Node definition = DefinitionOf(identifier);
      if (!definition || --names_in_use[definition.id()] > 0 ||
          program.text().HasMark(definition.span(), kProtected))
        continue;
      if (program.failing.size() > 0 && definition.span().Covers(program.failing)) continue;
      definitions.push_back(definition);
      const Node import = StatementOf(definition);
      if (import != definition && ++items_gone[import.id()] == ItemsOf(import))
        definitions.back() = import;
      for (const Node node : definition.Subtree()) {
        if (!counted[node.id()]) continue;
        counted[node.id()] = false;
        if (--uses_left[program.names.Of(node)] == 0) unused.push_back(program.names.Of(node));
      }
    }
  }
  return definitions;
}

syntax::Edit Remove(const syntax::Tree& tree, Node definition) {
  return IsStatement(definition) ? DeleteStatement(tree, definition) : DeleteElement(definition);
}

}  // namespace

Changes DropUnused(const View& view) {
  Changes changes;
  for (const Node definition : FindUnused(view.program, {}))
    changes.push_back({{Remove(view.tree, definition)}});
  return changes;
}

syntax::Text WithoutNewlyUnused(const Program& program, const Program& before) {
  // What was unused and still there is needed for its side effects.
  std::set<std::string_view> kept;
  for (const Symbol& symbol : before.names.symbols()) {
    if (symbol.uses.empty()) kept.insert(symbol.name);
  }
  syntax::Edits edits;
  for (const Node definition : FindUnused(program, kept))
    edits.push_back(Remove(program.tree, definition));
  return Apply(program.text(), edits);
}

}  // namespace heddle::reduce
