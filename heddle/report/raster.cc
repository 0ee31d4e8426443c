#include "heddle/report/raster.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "heddle/core/utf8.h"
#include "heddle/report/font.h"

namespace heddle {
namespace {

// How far the baseline lies below a text's point, in ems. ToSvg uses the same.
constexpr double kBaselineDrop = 0.35;

// The share of a text's width that lies before its point.
double ShareBefore(Picture::Anchor anchor) {
  if (anchor == Picture::Anchor::kStart) return 0;
  return anchor == Picture::Anchor::kMiddle ? 0.5 : 1;
}

class Canvas {
 public:
  Canvas(size_t width, size_t height)
      : raster{width, std::vector<Colour>(width * height, 0xffffff)} {}

  // Calls `visit(x, y, pixel)` for the pixels whose centres lie in the area.
  template <typename Visitor>
  void Each(const Picture::Area& area, const Visitor& visit) {
    const auto edge = [](double at, size_t limit) {
      return static_cast<size_t>(std::clamp(std::round(at), 0.0, static_cast<double>(limit)));
    };
    const size_t right = edge(area.x + area.width, raster.width);
    for (size_t y = edge(area.y, raster.height()); y < edge(area.y + area.height, raster.height());
         ++y) {
      for (size_t x = edge(area.x, raster.width); x < right; ++x)
        visit(x + 0.5, y + 0.5, raster.pixels[y * raster.width + x]);
    }
  }

  void Draw(const Picture::Grid& grid) {
    if (grid.colours.empty()) return;
    const auto index = [](double share, size_t count) {
      return std::min(count - 1, static_cast<size_t>(std::max(share, 0.0) * count));
    };
    Each(grid.area, [&](double x, double y, Colour& pixel) {
      pixel = grid.colours[index((y - grid.area.y) / grid.area.height, grid.rows()) * grid.columns +
                           index((x - grid.area.x) / grid.area.width, grid.columns)];
    });
  }

  // It works along and across the baseline. For upright text those are up and to the right.
  void Draw(const Picture::Text& text) {
    const std::u32string characters = DecodeUtf8(text.text);
    const double point = text.upright ? -text.y : text.x;
    double along = point - ShareBefore(text.anchor) * TextWidth(characters.size(), text.size);
    // A baseline between two rows of pixels would blur every letter.
    const int64_t baseline =
        std::llround((text.upright ? text.x : text.y) + kBaselineDrop * text.size);
    for (const char32_t character : characters) {
      const double start = std::floor(along);
      DrawGlyph(RenderGlyph(character, text.size, along - start), static_cast<int64_t>(start),
                baseline, text);
      along += TextWidth(1, text.size);
    }
  }

  Raster raster;

 private:
  void DrawGlyph(const Glyph& glyph, int64_t start, int64_t baseline, const Picture::Text& text) {
    for (int row = 0; row < glyph.height; ++row) {
      for (int column = 0; column < glyph.width; ++column) {
        const double coverage = glyph.coverage[row * glyph.width + column] / 255.0;
        const int64_t along = start + glyph.left + column;
        const int64_t across = baseline + glyph.top + row;
        if (text.upright) {
          Paint(across, -along - 1, text.colour, coverage);
        } else {
          Paint(along, across, text.colour, coverage);
        }
      }
    }
  }

  // Pixels outside the picture are ignored.
  void Paint(int64_t x, int64_t y, Colour colour, double coverage) {
    if (x < 0 || y < 0 || std::cmp_greater_equal(x, raster.width) ||
        std::cmp_greater_equal(y, raster.height()))
      return;
    Colour& pixel = raster.pixels[y * raster.width + x];
    pixel = Blend(pixel, colour, coverage);
  }
};

}  // namespace

Raster Rasterise(const Picture& picture) {
  Canvas canvas(static_cast<size_t>(std::ceil(picture.width)),
                static_cast<size_t>(std::ceil(picture.height)));
  canvas.Draw(picture.grid);
  for (const Picture::Box& box : picture.boxes)
    canvas.Each(box.area, [&](double /*x*/, double /*y*/, Colour& pixel) { pixel = box.colour; });
  for (const Picture::Text& text : picture.texts) canvas.Draw(text);
  return std::move(canvas.raster);
}

}  // namespace heddle
