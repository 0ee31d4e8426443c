#pragma once

#include <string>

#include "heddle/fix/candidates.h"

namespace heddle::fix {

// Why the edit removes a fault, as a clause without a full stop.
std::string Explain(const Source& source, const Candidate& candidate);

}  // namespace heddle::fix
