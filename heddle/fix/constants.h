#pragma once

// The integers in a C or C++ source at which its behaviour may change with a size.

#include <cstdint>
#include <set>
#include <string>
#include <vector>

namespace heddle::fix {

// Names and numbers, also those in a macro's body, which the syntax tree leaves unparsed.
std::vector<std::string> WordsOf(std::string_view code);

std::set<int64_t> ConstantsIn(const std::string& text);

// Those on the lines that differ, before and after, with the values of the macros and constants
// that these lines name. A new one also counts times each of the others, as in `4 * 4096`.
std::set<int64_t> TouchedConstants(const std::string& before, const std::string& after);

}  // namespace heddle::fix
