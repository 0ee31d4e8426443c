#pragma once

#include <functional>
#include <string>

#include "heddle/report/heatmap.h"
#include "heddle/report/table.h"

namespace heddle {

// Safe between tags and inside quoted attributes.
std::string EscapeHtml(std::string_view text);

// A whole page around `body`, which is markup. It can load nothing, and run nothing but `script`.
std::string HtmlPage(std::string_view title, std::string_view body, std::string_view script = {});

// The first column is the rows' heads.
std::string HtmlTable(const std::vector<TableRow>& rows);

struct CellLook {
  std::string colour;  // Empty: the background.
  std::string note;    // Shown on hover.
};
std::string HtmlHeatmap(const Heatmap& map, std::string_view caption,
                        const std::function<CellLook(float)>& look);

}  // namespace heddle
