#pragma once

#include <string>
#include <vector>

#include "heddle/check/options.h"
#include "heddle/report/progress.h"

namespace heddle::check {

// A function that a source defines for others to call or launch.
struct Signature {
  struct Parameter {
    std::string name;
    std::string type;  // Without qualifiers and stars.
    bool is_pointer = false;
  };

  std::string symbol;
  std::vector<Parameter> parameters;
  bool is_global = false;
  bool is_mangled = false;  // Plain C++, so a generated function has to call it.
};

// The plain C++ ones come first.
std::vector<Signature> ExportedFunctions(const Path& source);

// Fills in `call` and `dtype` from the source's parameter names and types where the user gave no
// call and the usual one does not fit, and says what was assumed. Throws UsageError if it cannot
// and there is no --op either, or if a __global__ function has no --grid.
CheckOptions WithCallFromSource(CheckOptions options, Progress& progress);

}  // namespace heddle::check
