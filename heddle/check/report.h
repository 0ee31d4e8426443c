// Public.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "heddle/check/speed.h"
#include "heddle/compare/report.h"

namespace heddle {

struct CheckReport : ComparisonReport, Speed {
  // For --vary: each run, and the names whose value alone decides between passing and failing.
  struct Setting {
    std::vector<std::string> values;  // Such as "num_warps=4".
    bool passed = false;
    std::optional<double> seconds;  // For --time.
  };
  std::vector<Setting> settings;
  std::vector<std::string> flipped_by;
};

std::string ToText(const CheckReport& report, const Style& style = Style());
std::string ToJson(const CheckReport& report);
// One page that needs no other file.
std::string ToHtml(const CheckReport& report);

}  // namespace heddle
