#pragma once

// Edits whose harm no run of the kernel can show.

#include <string>

namespace heddle::fix {

// Why the change from `before` to `after` reaches beyond the function `kernel`, or "". It does if
// it edits an assertion, or something that a function which the kernel never calls uses too.
std::string WhyOutOfScope(const std::string& before, const std::string& after,
                          const std::string& kernel);

}  // namespace heddle::fix
