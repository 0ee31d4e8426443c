#include "heddle/fix/reach.h"

#include <fmt/format.h>

#include <map>
#include <set>

#include "heddle/core/text.h"
#include "heddle/fix/constants.h"
#include "heddle/syntax/roles.h"

namespace heddle::fix {
namespace {

using syntax::Node;

// The functions, macros and global variables of a source.
struct Outline {
  explicit Outline(const std::string& source) {
    const syntax::Tree tree(source, syntax::Language::kCpp);
    for (const Node node : tree.nodes()) {
      if (node.Is("call_expression") && Contains(Lower(node["function"].text()), "assert"))
        assertions.emplace(node.text());
      if (node.Enclosing("function_definition")) continue;
      if (node.Is("function_definition")) functions.emplace(DeclaredName(node).text());
      if (node.Is("function_definition", "init_declarator"))
        texts[std::string(DeclaredName(node).text())] += node.text();
      if (node.Is("preproc_def", "preproc_function_def"))
        texts[std::string(node["name"].text())] += node.text();
    }
  }

  // `start` and all that it uses, without passing through `barrier`.
  std::set<std::string> UsedBy(const std::string& start, const std::string& barrier = "") const {
    std::set<std::string> used{start};
    for (std::vector<std::string> waiting{start}; !waiting.empty();) {
      const auto entry = texts.find(waiting.back());
      waiting.pop_back();
      if (entry == texts.end()) continue;
      for (const std::string& word : WordsOf(entry->second)) {
        if (word != barrier && texts.contains(word) && used.insert(word).second)
          waiting.push_back(word);
      }
    }
    return used;
  }

  std::map<std::string, std::string> texts;
  std::set<std::string> functions;
  std::multiset<std::string> assertions;
};

}  // namespace

std::string WhyOutOfScope(const std::string& before, const std::string& after,
                          const std::string& kernel) {
  const Outline old(before);
  const Outline now(after);
  if (old.assertions != now.assertions)
    return "it edits an assertion. If the kernel takes only some sizes, say which with --shape";
  if (!old.functions.contains(kernel)) return {};
  const std::set<std::string> tested = old.UsedBy(kernel);
  for (const std::string& function : old.functions) {
    if (tested.contains(function) || function == "main") continue;
    for (const std::string& name : old.UsedBy(function, kernel)) {
      if (now.texts.contains(name) && now.texts.at(name) == old.texts.at(name)) continue;
      return fmt::format("it changes {}, and so the function {}, which the check does not run",
                         name, function);
    }
  }
  return {};
}

}  // namespace heddle::fix
