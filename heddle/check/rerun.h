#pragma once

#include "heddle/check/request.h"
#include "heddle/compare/report.h"

namespace heddle::check {

// The command line for `request`, with `pins` added to its --shape.
std::string RerunCommand(const Request& request, const NamedSizes& pins = {});

}  // namespace heddle::check
