#pragma once

// A fault as bytes, for its way from a rank to the launcher.

#include <string>
#include <string_view>

#include "heddle/job/fault.h"

namespace heddle::launch {

std::string PackFault(const job::Fault& fault);
job::Fault UnpackFault(std::string_view packed);

}  // namespace heddle::launch
