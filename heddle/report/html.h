#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "heddle/report/picture.h"
#include "heddle/report/table.h"

namespace heddle {

// Safe between tags and inside quoted attributes.
std::string EscapeHtml(std::string_view text);

// What every page begins with, as in "heddle check: fail".
struct PageHeading {
  // As for the exit statuses 0, 1 and 2.
  enum class Outcome : uint8_t { kFine, kFault, kUntested };

  std::string command;
  std::string verdict;
  Outcome outcome;
};

// A whole page around `body`, which is markup. It can load nothing, and runs only the script that
// shows values on hover.
std::string HtmlPage(const PageHeading& heading, std::string_view body);

// The first column is the rows' heads.
std::string HtmlTable(const std::vector<TableRow>& rows);

// One entry of a legend.
std::string HtmlKey(Colour colour, std::string_view meaning);

// What to show while the pointer is over a picture's cells.
struct HoverValues {
  Picture::Area area;
  // A line of the tooltip for each. It may be empty.
  std::vector<std::string> rows;
  std::vector<std::string> columns;
  std::vector<float> values;  // Row by row.
  std::string unit;
  std::string not_positive;                          // Shown in place of 0 and NaN.
  std::vector<std::pair<float, std::string>> words;  // Shown in place of these values.
};

std::string HtmlChart(const Picture& picture, const HoverValues& hover);

}  // namespace heddle
