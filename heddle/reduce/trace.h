#pragma once

#include <map>
#include <string>
#include <vector>

#include "heddle/syntax/tree.h"

namespace heddle::reduce {

// What one traced run of a Python program showed.
struct Trace {
  Trace() = default;
  // `facts` is what pyhost's tracer wrote.
  Trace(const syntax::Tree& tree, std::string_view facts);

  // Whether any line of `span` ran.
  bool Ran(syntax::Span span) const;
  // The last value of an expression as source code, or null.
  const std::string* ValueOf(syntax::Node expression) const;

  std::vector<syntax::Span> lines_run;  // In order.
  std::map<std::pair<size_t, size_t>, std::string> values;
  std::vector<size_t> stack;  // The lines that the failure passed through, outermost first.
};

}  // namespace heddle::reduce
