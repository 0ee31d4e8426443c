#pragma once

#include <string>
#include <vector>

namespace heddle {

using TableRow = std::vector<std::string>;

// Lines of left-aligned columns, two spaces apart.
// A cell stays text, and on its line, whatever it holds.
std::string FormatTable(std::vector<TableRow> rows);

// The same for cells that heddle has coloured, which are left as they are.
std::string FormatStyledTable(const std::vector<TableRow>& rows);

}  // namespace heddle
