#include "heddle/report/font.h"

// Its functions stay private to this file, so a program that links heddle may have its own stb.
#define STBTT_STATIC
#define STB_TRUETYPE_IMPLEMENTATION
#include <stb_truetype.h>

#include "heddle/core/error.h"

namespace heddle {
namespace {

constexpr unsigned char kFontFile[] = {
#include "DejaVuSansMono.inc"
};

const stbtt_fontinfo& Font() {
  static const stbtt_fontinfo kFont = [] {
    stbtt_fontinfo font{};
    if (stbtt_InitFont(&font, kFontFile, 0) == 0)
      throw Error("the font that heddle was built with is no TrueType font");
    return font;
  }();
  return kFont;
}

}  // namespace

Glyph RenderGlyph(char32_t character, double size, double shift) {
  const stbtt_fontinfo* font = &Font();
  int index = stbtt_FindGlyphIndex(font, static_cast<int>(character));
  if (index == 0) index = stbtt_FindGlyphIndex(font, '?');
  const float scale = stbtt_ScaleForMappingEmToPixels(font, static_cast<float>(size));
  const auto x = static_cast<float>(shift);

  Glyph glyph;
  int right = 0;
  int bottom = 0;
  stbtt_GetGlyphBitmapBoxSubpixel(font, index, scale, scale, x, 0, &glyph.left, &glyph.top, &right,
                                  &bottom);
  glyph.width = right - glyph.left;
  glyph.height = bottom - glyph.top;
  glyph.coverage.resize(static_cast<size_t>(glyph.width) * glyph.height);
  stbtt_MakeGlyphBitmapSubpixel(font, glyph.coverage.data(), glyph.width, glyph.height, glyph.width,
                                scale, scale, x, 0, index);
  return glyph;
}

}  // namespace heddle
