#include "heddle/report/heatmap.h"

#include <fmt/format.h>

#include <algorithm>

#include "heddle/core/sizes.h"
#include "heddle/core/text.h"
#include "heddle/report/heatmap_text.h"
#include "heddle/report/ranges.h"
#include "heddle/report/table.h"

namespace heddle {
namespace {

std::string Glyphs(const HeatLevel& level, size_t count, const Style& style) {
  const std::string run(count, level.glyph);
  if (level.tone == HeatLevel::Tone::kQuiet) return style.Faint(run);
  return level.tone == HeatLevel::Tone::kWarning ? style.Warning(run) : style.Bad(run);
}

Range Span(const Heatmap::Axis& axis, int64_t first_cell, int64_t last_cell) {
  return {first_cell * axis.per_cell, std::min(axis.size, (last_cell + 1) * axis.per_cell) - 1};
}

}  // namespace

Heatmap::Axis Heatmap::Axis::Folded(std::string name, int64_t size, int64_t most_cells) {
  Axis axis{std::move(name), size};
  while (axis.cells() > most_cells) axis.per_cell *= 2;
  return axis;
}

int64_t Heatmap::Axis::cells() const { return CeilDiv(size, per_cell); }

std::string Heatmap::Axis::Label(int64_t cell) const {
  return FormatRanges({Span(*this, cell, cell)});
}

Heatmap::Heatmap(Axis rows, Axis columns)
    : rows_(std::move(rows)),
      columns_(std::move(columns)),
      width_(columns_.cells()),
      cells_(rows_.cells() * width_) {}

std::string DrawHeatmap(const Heatmap& map, const std::vector<HeatLevel>& levels,
                        const Style& style) {
  std::vector<bool> occurs(levels.size());
  const auto draw_row = [&](int64_t row) {
    const auto level_at = [&](int64_t column) {
      size_t level = 0;
      while (level + 1 < levels.size() && map.Cell(row, column) > levels[level].most) ++level;
      return level;
    };
    std::string line;
    for (int64_t begin = 0, end = 0; begin < map.columns().cells(); begin = end) {
      while (end < map.columns().cells() && level_at(end) == level_at(begin)) ++end;
      occurs[level_at(begin)] = true;
      line += Glyphs(levels[level_at(begin)], end - begin, style);
    }
    return line;
  };

  const Heatmap::Axis& columns = map.columns();
  std::string heading = fmt::format("{} {}", columns.name, FormatRanges({{0, columns.size - 1}}));
  if (columns.per_cell > 1) heading += fmt::format(", {} a column", columns.per_cell);
  std::vector<TableRow> table{{OneLine(map.rows().name), OneLine(heading)}};
  for (int64_t begin = 0, end = 0; begin < map.rows().cells(); begin = end) {
    const std::string line = draw_row(begin);
    while (end < map.rows().cells() && draw_row(end) == line) ++end;
    table.push_back({FormatRanges({Span(map.rows(), begin, end - 1)}), line});
  }
  std::vector<std::string> key;
  for (size_t i = 0; i < levels.size(); ++i) {
    if (occurs[i])
      key.push_back(fmt::format("{} {}", Glyphs(levels[i], 1, style), levels[i].meaning));
  }
  table.push_back({"", Join(key, "   ")});
  return FormatStyledTable(table);
}

}  // namespace heddle
