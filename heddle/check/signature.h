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
    bool is_const = false;
  };

  std::string symbol;
  std::vector<Parameter> parameters;
  bool is_global = false;
  bool is_called = false;   // By another function of the source, other than main.
  bool is_mangled = false;  // Plain C++, so a generated function has to call it.
};

// The plain C++ ones come first.
std::vector<Signature> ExportedFunctions(const Path& source);

// Fills in `call` and `dtype` from the source's parameter names and types where the user gave no
// call and the usual one does not fit, and says what was assumed. Throws UsageError if it cannot,
// or if a __global__ function has no --grid. A function may have the usual call's name and types,
// with parameter names that say nothing. Only a pass bears that order out, so the result is then
// what to ask of the user after a failure.
std::string ReadCallFromSource(CheckOptions& options, Progress& progress);

}  // namespace heddle::check
