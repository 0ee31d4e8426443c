#pragma once

#include <functional>

#include "heddle/check/report.h"
#include "heddle/check/request.h"

namespace heddle::check {

// Runs `check` with every combination of --vary. The report is that of the first to fail,
// and names the settings that flip the verdict.
CheckReport CheckEachSetting(const Request& request,
                             const std::function<CheckReport(const Request&)>& check);

}  // namespace heddle::check
