#include "heddle/report/heatmap_picture.h"

#include "heddle/core/text.h"

namespace heddle {
namespace {

constexpr double kFontSize = 12;
constexpr double kLine = 18;
constexpr double kTick = 4;
constexpr Colour kInk = 0x5a6575;

double LabelWidth(const Heatmap::Axis& axis) {
  return TextWidth(std::to_string(axis.size).size(), kFontSize);
}

struct Tick {
  double offset;  // Pixels from the first cell.
  std::string label;
};

// At powers of two, where a kernel's tiles begin, and at least `room` pixels apart.
std::vector<Tick> Ticks(const Heatmap::Axis& axis, double length, double room) {
  const double pitch = length / static_cast<double>(axis.cells());
  int64_t step = 1;
  while (static_cast<double>(step) * pitch < room) step *= 2;
  std::vector<Tick> ticks;
  for (int64_t cell = 0; cell < axis.cells(); cell += step)
    ticks.push_back({static_cast<double>(cell) * pitch, std::to_string(cell * axis.per_cell)});
  return ticks;
}

std::vector<std::string> Labels(const Heatmap::Axis& axis) {
  std::vector<std::string> labels;
  for (int64_t cell = 0; cell < axis.cells(); ++cell)
    labels.push_back(axis.name + " " + axis.Label(cell));
  return labels;
}

}  // namespace

Picture PaintHeatmap(const Heatmap& map, double width, double height,
                     const std::function<Colour(float)>& colour_of) {
  using Anchor = Picture::Anchor;
  const Heatmap::Axis& rows = map.rows();
  const Heatmap::Axis& columns = map.columns();
  const double left = kLine + LabelWidth(rows) + 2 * kTick;
  const double top = kLine / 2;
  const double bottom = top + height;
  Picture picture{.width = left + width + LabelWidth(columns),
                  .height = bottom + kTick + 2 * kLine,
                  .grid = {{left, top, width, height}, static_cast<size_t>(columns.cells())}};
  for (int64_t row = 0; row < rows.cells(); ++row) {
    for (int64_t column = 0; column < columns.cells(); ++column)
      picture.grid.colours.push_back(colour_of(map.Cell(row, column)));
  }
  for (const Tick& tick : Ticks(rows, height, kLine)) {
    picture.boxes.push_back({{left - kTick, top + tick.offset, kTick, 1}, kInk});
    picture.texts.push_back(
        {tick.label, left - 1.5 * kTick, top + tick.offset, kFontSize, kInk, Anchor::kEnd});
  }
  for (const Tick& tick : Ticks(columns, width, LabelWidth(columns) + kLine)) {
    picture.boxes.push_back({{left + tick.offset, bottom, 1, kTick}, kInk});
    picture.texts.push_back({tick.label, left + tick.offset, bottom + kTick + kLine / 2, kFontSize,
                             kInk, Anchor::kMiddle});
  }
  picture.texts.push_back({OneLine(rows.name), kLine / 2, top + height / 2, kFontSize, kInk,
                           Anchor::kMiddle, /*upright=*/true});
  picture.texts.push_back({OneLine(columns.name), left + width / 2, picture.height - kLine / 2,
                           kFontSize, kInk, Anchor::kMiddle});
  return picture;
}

HoverValues HoverValuesOf(const Heatmap& map, const Picture& picture) {
  HoverValues hover{picture.grid.area, Labels(map.rows()), Labels(map.columns())};
  for (int64_t row = 0; row < map.rows().cells(); ++row) {
    for (int64_t column = 0; column < map.columns().cells(); ++column)
      hover.values.push_back(map.Cell(row, column));
  }
  return hover;
}

}  // namespace heddle
