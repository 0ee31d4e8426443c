#pragma once

// DejaVu Sans Mono. It is built into the program, since a cluster's nodes often have no font.

#include <cstdint>
#include <vector>

namespace heddle {

// A character as pixels. Its corner is counted from the pixel that holds the start of the baseline.
struct Glyph {
  int left = 0;
  int top = 0;
  int width = 0;
  int height = 0;
  std::vector<uint8_t> coverage;  // Row by row; 255 is full ink.
};

// `size` is the em in pixels, as in CSS. `shift`, from 0 to 1, says where the baseline starts
// within its pixel. A character that the font lacks becomes a question mark.
Glyph RenderGlyph(char32_t character, double size, double shift);

}  // namespace heddle
