#include "heddle/harness/declarations.h"

#include <algorithm>
#include <set>

#include "heddle/core/files.h"
#include "heddle/syntax/roles.h"

namespace heddle::harness {

using syntax::Node;

std::vector<Declaration> ExportedFunctions(const Path& source) {
  const syntax::Tree tree(ReadFile(source), syntax::Language::kCpp);
  std::set<std::string, std::less<>> called;
  for (const Node node : tree.nodes()) {
    const Node caller = node.Is("call_expression") ? node.Enclosing("function_definition") : Node();
    if (caller && DeclaredName(caller).text() != "main" &&
        DeclaredName(caller).text() != node["function"].text())
      called.emplace(node["function"].text());
  }
  std::vector<Declaration> declarations;
  for (const Node node : tree.nodes()) {
    if (!node.Is("function_definition") ||
        node.Child("storage_class_specifier").text() == "static" || node.Child("__device__"))
      continue;
    Declaration declaration{.symbol = std::string(DeclaredName(node).text()),
                            .is_global = static_cast<bool>(node.Child("__global__"))};
    declaration.is_mangled = !declaration.is_global && !node.Enclosing("linkage_specification") &&
                             source.extension() != ".c";
    if (declaration.is_mangled &&
        node.Enclosing("namespace_definition", "template_declaration", "field_declaration_list"))
      continue;
    for (const Node parameter : ParametersOf(node)) {
      declaration.parameters.push_back(
          {std::string(DeclaredName(parameter).text()), std::string(parameter["type"].text()),
           parameter["declarator"].Is("pointer_declarator", "array_declarator"),
           parameter.Child("type_qualifier").text() == "const"});
    }
    declaration.is_called = called.contains(declaration.symbol);
    declarations.push_back(std::move(declaration));
  }
  std::stable_partition(declarations.begin(), declarations.end(),
                        [](const Declaration& declaration) { return declaration.is_mangled; });
  return declarations;
}

}  // namespace heddle::harness
