#pragma once

#include <set>
#include <string>
#include <vector>

#include "heddle/fix/grammar.h"

namespace heddle::fix {

using NameSet = std::set<std::string, std::less<>>;

// The functions, types, macros and global variables of a program, and which of them use which.
// Uses are found by name, so they include those in a macro's body.
class Outline {
 public:
  struct Definition {
    Node node;
    NameSet names;  // Empty for one that is called without its name, as an operator is.
    NameSet words;
    bool is_function = false;
    bool is_variable = false;    // And not a constant.
    bool is_gpu_kernel = false;  // Or the function that launches one.
  };

  explicit Outline(const syntax::Tree& tree);

  const std::vector<Definition>& definitions() const { return definitions_; }
  // Null outside all of them.
  const Definition* At(size_t offset) const;

  // `names` and all that they use, without passing through one of the `barriers`.
  NameSet UsedBy(NameSet names, const NameSet& barriers = {}) const;
  // `names` and all of `among` that use them.
  NameSet Using(NameSet names, const NameSet& among) const;

 private:
  void Collect(Node block);

  std::vector<Definition> definitions_;
};

// The name that a call such as `ns::f<32>` or `Function.apply` is defined under.
std::string DefinedName(std::string_view entry, syntax::Language language);

// Why the change from `before` to `after` reaches beyond what the check of `entry` runs, or "". It
// does if it edits an assertion, or a helper of a function that the check never calls.
std::string WhyOutOfScope(const std::string& before, const std::string& after,
                          syntax::Language language, const NameSet& entries);

}  // namespace heddle::fix
