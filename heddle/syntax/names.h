#pragma once

#include <map>
#include <set>
#include <string_view>
#include <vector>

#include "heddle/syntax/tree.h"

namespace heddle::syntax {

// One name in one scope. Types are unknown, so all members of one name are one symbol.
struct Symbol {
  std::string_view name;
  Node scope;
  std::vector<Node> definitions;  // The identifiers that bind it.
  std::vector<Node> uses;
};

// Which identifier means what. Python follows the language's rules. C++ has its blocks, functions
// and templates, and one scope for everything in namespaces and classes.
class Names {
 public:
  explicit Names(const Tree& tree);

  // Only those that the text defines.
  const std::vector<Symbol>& symbols() const { return symbols_; }
  // Null for anything but an identifier of one of them.
  const Symbol* Of(Node identifier) const;
  // Names that are used where the text does not define them: built-ins, libraries, or mistakes.
  const std::set<std::string_view>& unbound() const { return unbound_; }

 private:
  void ResolvePython(const Tree& tree);
  void ResolveCpp(const Tree& tree);

  void Define(Node identifier, Node scope);
  bool Use(Node identifier, Node scope);

  std::vector<Symbol> symbols_;
  std::map<std::pair<int, std::string_view>, int> index_;  // By scope and name.
  std::vector<int> symbol_of_;                             // By node.
  std::set<std::string_view> unbound_;
};

}  // namespace heddle::syntax
