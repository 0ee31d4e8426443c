#include "heddle/fix/outline.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>

#include "heddle/core/text.h"
#include "heddle/syntax/tokens.h"

namespace heddle::fix {
namespace {

// What a definition holds under its template's head, its decorators or its linkage.
Node Unwrapped(Node node) {
  while (node.Is("template_declaration", "decorated_definition", "linkage_specification"))
    node = node.last();
  return node;
}

NameSet NamesOf(Node definition) {
  NameSet names;
  const auto add = [&](Node name) {
    if (name && !name.parent().Is("qualified_identifier")) names.emplace(name.text());
  };
  add(definition["name"]);
  if (definition["type"]["body"]) add(definition["type"]["name"]);
  for (const Node child : definition.children()) {
    if (child.field() == "declarator") add(syntax::DeclaredName(child));
  }
  for (const Node node :
       definition.Is("function_definition") ? std::vector<Node>() : definition.Subtree()) {
    if (node.Is("enumerator")) add(node["name"]);
  }
  if (definition.Is("expression_statement")) {
    for (const Node name : IdentifiersIn(Assignment(definition.first()).target)) add(name);
  }
  return names;
}

bool IsGpuKernelOrLaunch(Node node) {
  return node.Is("__global__", "kernel_call_syntax") ||
         (node.Is("decorator") && Contains(node.text(), "jit")) ||
         (node.Is("call") && node["function"].Is("subscript"));
}

bool Meet(const NameSet& one, const NameSet& other) {
  return std::ranges::any_of(one, [&](const std::string& name) { return other.contains(name); });
}

std::multiset<std::string_view> AssertionsIn(const syntax::Tree& tree) {
  std::multiset<std::string_view> assertions;
  for (const Node node : tree.nodes()) {
    if (node.Is("assert_statement", "raise_statement", "static_assert_declaration") ||
        (IsCall(node) && Contains(Lower(node["function"].text()), "assert")))
      assertions.insert(node.text());
  }
  return assertions;
}

std::map<std::string, std::string> TextsByName(const Outline& outline) {
  std::map<std::string, std::string> texts;
  for (const Outline::Definition& definition : outline.definitions()) {
    for (const std::string& name : definition.names) texts[name] += definition.node.text();
  }
  return texts;
}

}  // namespace

Outline::Outline(const syntax::Tree& tree) { Collect(tree.root()); }

void Outline::Collect(Node block) {
  for (const Node node : block.children()) {
    const Node inner = Unwrapped(node);
    if (inner.Is("namespace_definition", "declaration_list", "preproc_if", "preproc_ifdef",
                 "preproc_else", "preproc_elif", "if_statement", "elif_clause", "else_clause",
                 "try_statement", "except_clause", "block", "ERROR")) {
      Collect(inner);
      continue;
    }
    if (inner.is_leaf() || inner.Is("preproc_include", "import_statement", "import_from_statement"))
      continue;
    Definition definition{.node = node,
                          .names = NamesOf(inner),
                          .is_function = inner.Is("function_definition", "class_definition")};
    if (definition.names.empty() && !definition.is_function) continue;
    const Node declarator = inner["declarator"];
    const std::string_view head =
        inner.text().substr(0, declarator.span().begin - inner.span().begin);
    definition.is_variable =
        inner.Is("declaration") && !Contains(head, "const") &&
        std::ranges::count(declarator.Subtree(), "function_declarator", &Node::type) == 0;
    for (const Node part : node.Subtree()) {
      if (IsGpuKernelOrLaunch(part)) definition.is_gpu_kernel = true;
      if (!part.is_leaf() || part.Is("comment", "string_content")) continue;
      for (const syntax::Span token : syntax::SplitIntoTokens(part.text()))
        definition.words.emplace(part.text().substr(token.begin, token.size()));
    }
    definitions_.push_back(std::move(definition));
  }
}

const Outline::Definition* Outline::At(size_t offset) const {
  const auto found = std::ranges::partition_point(
      definitions_, [&](const Definition& one) { return one.node.span().end <= offset; });
  return found != definitions_.end() && found->node.span().begin <= offset ? &*found : nullptr;
}

NameSet Outline::UsedBy(NameSet names, const NameSet& barriers) const {
  std::set<const Definition*> visited;
  for (size_t known = std::string::npos; std::exchange(known, visited.size()) != visited.size();) {
    for (const Definition& definition : definitions_) {
      if (!Meet(definition.names, names) || !visited.insert(&definition).second) continue;
      for (const std::string& word : definition.words) {
        if (!barriers.contains(word)) names.insert(word);
      }
    }
  }
  NameSet defined;
  for (const Definition* definition : visited)
    defined.insert(definition->names.begin(), definition->names.end());
  return defined;
}

NameSet Outline::Using(NameSet names, const NameSet& among) const {
  for (size_t known = 0; std::exchange(known, names.size()) != names.size();) {
    for (const Definition& definition : definitions_) {
      if (Meet(definition.names, among) && Meet(names, definition.words))
        names.insert(definition.names.begin(), definition.names.end());
    }
  }
  return names;
}

std::string DefinedName(std::string_view entry, syntax::Language language) {
  if (language == syntax::Language::kPython) return std::string(Split(entry, ".")[0]);
  return std::string(Trim(Split(Split(entry, "<")[0], ":").back()));
}

std::string WhyOutOfScope(const std::string& before, const std::string& after,
                          syntax::Language language, const NameSet& entries) {
  const syntax::Tree old_tree(before, language);
  const syntax::Tree new_tree(after, language);
  if (AssertionsIn(old_tree) != AssertionsIn(new_tree))
    return "it edits an assertion. If the kernel takes only some sizes, say which with --shape";
  const Outline old(old_tree);
  const std::map<std::string, std::string> old_texts = TextsByName(old);
  std::map<std::string, std::string> new_texts = TextsByName(Outline(new_tree));
  const NameSet tested = old.UsedBy(entries);
  // Whoever calls the kernel or its launcher wants the repair too.
  NameSet kernels = entries;
  for (const Outline::Definition& definition : old.definitions()) {
    if (definition.is_gpu_kernel && Meet(definition.names, tested))
      kernels.insert(definition.names.begin(), definition.names.end());
  }
  kernels = old.Using(kernels, tested);
  for (const Outline::Definition& other : old.definitions()) {
    if (tested.empty() || !other.is_function || Meet(other.names, tested) ||
        other.names.contains("main"))
      continue;
    for (const std::string& name : old.UsedBy(other.names, kernels)) {
      if (new_texts[name] == old_texts.at(name)) continue;
      return fmt::format("it changes {}, and so the function {}, which the check does not run",
                         name, *other.names.begin());
    }
  }
  return {};
}

}  // namespace heddle::fix
