#pragma once

// The integers in a program at which its behaviour may change with a size.

#include <cstdint>
#include <set>
#include <string>

#include "heddle/fix/outline.h"

namespace heddle::fix {

// Those in what the `entries` use.
std::set<int64_t> ConstantsIn(const std::string& text, syntax::Language language,
                              const NameSet& entries);

// Those on the lines that differ, before and after, with the values of the macros and constants
// that these lines name. A new one also counts times each of the others, as in `4 * 4096`.
std::set<int64_t> TouchedConstants(const std::string& before, const std::string& after,
                                   syntax::Language language);

}  // namespace heddle::fix
