#pragma once

#include <functional>

#include "heddle/check/options.h"
#include "heddle/check/report.h"

namespace heddle::check {

// Runs `check` with every combination of `options.vary`. The report is that of the first to fail,
// and names the settings that flip the verdict.
CheckReport CheckEachSetting(const CheckOptions& options,
                             const std::function<CheckReport(const CheckOptions&)>& check);

}  // namespace heddle::check
