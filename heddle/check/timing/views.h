#pragma once

// The times of a report as text, JSON and HTML. Text and HTML are empty if there are none.

#include "heddle/check/speed.h"
#include "heddle/report/json.h"

namespace heddle::check {

// "182 us", and "2.71 TB/s" for the unit "B".
std::string FormatSeconds(double seconds);
std::string FormatRate(double rate, std::string_view unit);

std::string SpeedAsText(const Speed& speed);
Json SpeedAsJson(const Speed& speed);
std::string SpeedAsHtml(const Speed& speed);

}  // namespace heddle::check
