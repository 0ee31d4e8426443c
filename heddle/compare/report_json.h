#pragma once

#include "heddle/compare/report.h"
#include "heddle/report/json.h"

namespace heddle::compare {

Json FindingsAsJson(const std::vector<Finding>& findings);

// The fields that `check` and `diff` share. Each command adds its own.
Json ReportAsJson(std::string_view command, const ComparisonReport& report);

}  // namespace heddle::compare
