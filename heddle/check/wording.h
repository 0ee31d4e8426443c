#pragma once

#include <string>

#include "heddle/check/options.h"
#include "heddle/check/report.h"
#include "heddle/report/table.h"

namespace heddle::check {

// "tokens 64..99 of every batch and head were never written".
std::string Sentence(const Region& region, std::string_view state);

// Names and values: the shape, the bad ranges, the worst element and so on.
std::vector<TableRow> FactsOf(const Finding& finding);

// The command line for `options`.
std::string CommandFor(const CheckOptions& options);

}  // namespace heddle::check
