#pragma once

#include <string>
#include <vector>

namespace heddle {

using TableRow = std::vector<std::string>;

// Lines of left-aligned columns, two spaces apart.
std::string FormatTable(const std::vector<TableRow>& rows);

}  // namespace heddle
