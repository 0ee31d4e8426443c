#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "heddle/core/shape.h"

namespace heddle::fix {

// What kind of value an expression has. A tensor or a block has the sort of its elements.
enum class Sort : uint8_t { kMask, kInteger, kReal, kPointer, kOther };

// What runs of a Python program have shown. It is empty for C++, whose declarations say as much.
// Lines are those of the program's text, from 0.
struct Trace {
  struct Value {
    int64_t line = 0;  // It holds from here on.
    Sort sort = Sort::kOther;
    Shape shape;
    std::vector<std::string> stands_for;  // Sizes and tensors of the operation.
    std::optional<int64_t> number;
    std::vector<int64_t> strides;
  };

  std::set<int64_t> failing_lines;
  std::set<int64_t> passing_lines;  // Empty if no run has passed.
  std::set<int64_t> forward_lines;  // Empty unless the fault is in the gradients.
  // By the names of the function and of the variable.
  std::map<std::pair<std::string, std::string>, std::vector<Value>> values;
  bool sees_kernels = false;  // Triton's interpreter has run them.
};

}  // namespace heddle::fix
