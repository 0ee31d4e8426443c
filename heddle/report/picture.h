#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace heddle {

using Colour = uint32_t;  // 0xRRGGBB.

Colour Blend(Colour from, Colour to, double share);

// A grid of cells, then boxes, then texts, on white. Lengths are pixels from the top left.
struct Picture {
  struct Area {
    double x = 0;
    double y = 0;
    double width = 0;
    double height = 0;
  };
  struct Grid {
    Area area;
    size_t columns = 1;
    std::vector<Colour> colours;

    size_t rows() const { return colours.size() / columns; }
  };
  struct Box {
    Area area;
    Colour colour;
  };
  enum class Anchor : uint8_t { kStart, kMiddle, kEnd };
  // In a font of fixed width. The point lies halfway up the letters.
  struct Text {
    std::string text;
    double x;
    double y;
    double size;
    Colour colour;
    Anchor anchor = Anchor::kStart;
    bool upright = false;  // It reads upward.
  };

  double width = 0;
  double height = 0;
  Grid grid;
  std::vector<Box> boxes;
  std::vector<Text> texts;
};

constexpr double TextWidth(size_t characters, double size) {
  return 0.6 * size * static_cast<double>(characters);
}

// PNG and PDF hold pixels, drawn with a built-in font. SVG leaves the text to its viewer.
std::string ToSvg(const Picture& picture);
std::string ToPng(const Picture& picture);
std::string ToPdf(const Picture& picture);

}  // namespace heddle
