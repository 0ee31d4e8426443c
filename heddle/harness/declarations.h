#pragma once

#include <string>
#include <vector>

#include "heddle/core/path.h"

namespace heddle::harness {

// A function that a source defines for others to call or launch.
struct Declaration {
  struct Parameter {
    std::string name;
    std::string type;  // Without qualifiers and stars.
    bool is_pointer = false;
    bool is_const = false;
  };

  std::string symbol;
  std::vector<Parameter> parameters;
  bool is_global = false;
  bool is_called = false;   // By another function of the source, other than main.
  bool is_mangled = false;  // Plain C++, so a generated function has to call it.
};

// The plain C++ ones come first.
std::vector<Declaration> ExportedFunctions(const Path& source);

}  // namespace heddle::harness
