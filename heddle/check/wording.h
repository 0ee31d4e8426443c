#pragma once

#include <string>

#include "heddle/check/options.h"
#include "heddle/check/report.h"

namespace heddle::check {

// "tokens 64..99 of every batch and head".
std::string DescribeRegion(const Region& region);

// The command line for `options`.
std::string CommandFor(const CheckOptions& options);

}  // namespace heddle::check
