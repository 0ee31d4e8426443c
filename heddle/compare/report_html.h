#pragma once

#include "heddle/compare/report.h"

namespace heddle::compare {

// One page that needs no other file. `chart` is HTML that goes above the findings.
std::string ReportAsHtml(std::string_view command, const ComparisonReport& report,
                         std::string_view chart = {});

}  // namespace heddle::compare
