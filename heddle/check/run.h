#pragma once

#include "heddle/check/check.h"
#include "heddle/check/request.h"

namespace heddle::check {

// heddle::Check, of options that are parsed already.
CheckReport Run(const Request& request, Progress& progress);

}  // namespace heddle::check
