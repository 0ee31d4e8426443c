#pragma once

// Puts regions and findings into words.

#include <string>

#include "heddle/compare/report.h"
#include "heddle/report/table.h"

namespace heddle::compare {

// "tokens 64..99 of every batch and head are wrong".
std::string DescribeWrong(const Region& region);
// "token 99 was never written".
std::string DescribeUnwritten(const Region& region);

// Names and values: the shape, the bad ranges, the worst element and so on.
std::vector<TableRow> FactsOf(const Finding& finding);

}  // namespace heddle::compare
