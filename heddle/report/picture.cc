#include "heddle/report/picture.h"

#include <fmt/format.h>

#include <cmath>

#include "heddle/core/error.h"
#include "heddle/core/shared_library.h"
#include "heddle/core/text.h"
#include "heddle/report/html.h"
#include "heddle/report/raster.h"

namespace heddle {
namespace {

// Beyond this an SVG holds the cells as one image.
constexpr size_t kMostRectangles = 1024;

// Every Linux has it, so it is no dependency of the build.
const SharedLibrary& Zlib() {
  static const SharedLibrary kZlib("libz.so.1");
  return kZlib;
}

// Rows of RGB, each after a byte that says "no filter", as both PNG and PDF take them.
std::string Deflated(const Raster& raster) {
  std::string rows;
  for (size_t i = 0; i < raster.pixels.size(); ++i) {
    if (i % raster.width == 0) rows += '\0';
    for (const int shift : {16, 8, 0}) rows += static_cast<char>(raster.pixels[i] >> shift);
  }
  std::string packed(rows.size() + rows.size() / 100 + 64, '\0');
  unsigned long length = packed.size();
  if (Zlib().Require<int(char*, unsigned long*, const char*, unsigned long, int)>("compress2")(
          packed.data(), &length, rows.data(), rows.size(), 4) != 0)
    throw Error("zlib could not compress a picture");
  packed.resize(length);
  return packed;
}

std::string BigEndian(size_t value) {
  return {static_cast<char>(value >> 24), static_cast<char>(value >> 16),
          static_cast<char>(value >> 8), static_cast<char>(value)};
}

std::string Png(const Raster& raster) {
  const auto chunk = [](const std::string& body) {
    const unsigned long sum = Zlib().Require<unsigned long(unsigned long, const char*, unsigned)>(
        "crc32")(0, body.data(), body.size());
    return BigEndian(body.size() - 4) + body + BigEndian(sum);
  };
  const std::string eight_bit_rgb("\x08\x02\0\0\0", 5);
  return "\x89PNG\r\n\x1a\n" +
         chunk("IHDR" + BigEndian(raster.width) + BigEndian(raster.height()) + eight_bit_rgb) +
         chunk("IDAT" + Deflated(raster)) + chunk("IEND");
}

std::string Placed(const Picture::Area& area) {
  return fmt::format(R"(x="{:.2f}" y="{:.2f}" width="{:.2f}" height="{:.2f}")", area.x, area.y,
                     area.width, area.height);
}

std::string Rectangle(const Picture::Area& area, Colour colour) {
  return fmt::format("<rect {} fill=\"#{:06x}\"/>\n", Placed(area), colour);
}

}  // namespace

Colour Blend(Colour from, Colour to, double share) {
  Colour mixed = 0;
  for (const int shift : {16, 8, 0})
    mixed |= static_cast<Colour>(
                 std::lround((from >> shift & 255) * (1 - share) + (to >> shift & 255) * share))
             << shift;
  return mixed;
}

std::string ToSvg(const Picture& picture) {
  std::string svg =
      fmt::format(
          R"(<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {0:.0f} {1:.0f}" width="{0:.0f}" height="{1:.0f}" font-family="monospace" shape-rendering="crispEdges" role="img">)",
          picture.width, picture.height) +
      Rectangle({0, 0, picture.width, picture.height}, 0xffffff);
  const Picture::Grid& grid = picture.grid;
  if (grid.colours.size() > kMostRectangles) {
    svg += fmt::format(
        R"(<image {} preserveAspectRatio="none" style="image-rendering:pixelated" href="data:image/png;base64,{}"/>)",
        Placed(grid.area), Base64(Png({grid.columns, grid.colours})));
  } else if (!grid.colours.empty()) {
    const double width = grid.area.width / static_cast<double>(grid.columns);
    const double height = grid.area.height / static_cast<double>(grid.rows());
    for (size_t i = 0; i < grid.colours.size(); ++i) {
      const size_t row = i / grid.columns;
      svg += Rectangle(
          {grid.area.x + i % grid.columns * width, grid.area.y + row * height, width, height},
          grid.colours[i]);
    }
  }
  for (const Picture::Box& box : picture.boxes) svg += Rectangle(box.area, box.colour);
  for (const Picture::Text& text : picture.texts) {
    constexpr const char* kAnchors[] = {"start", "middle", "end"};
    svg +=
        fmt::format(
            R"svg(<text transform="translate({:.1f} {:.1f}){}" dy=".35em" font-size="{:.1f}" fill="#{:06x}" text-anchor="{}">{}</text>)svg",
            text.x, text.y, text.upright ? " rotate(-90)" : "", text.size, text.colour,
            kAnchors[static_cast<int>(text.anchor)], EscapeHtml(ValidUtf8(text.text))) +
        "\n";
  }
  return svg + "</svg>\n";
}

std::string ToPng(const Picture& picture) { return Png(Rasterise(picture)); }

std::string ToPdf(const Picture& picture) {
  const Raster raster = Rasterise(picture);
  const auto stream = [](const std::string& keys, const std::string& bytes) {
    return fmt::format("<<{}/Length {}>>\nstream\n{}\nendstream", keys, bytes.size(), bytes);
  };
  const double width = 0.72 * picture.width;
  const double height = 0.72 * picture.height;
  const std::string objects[] = {
      "<</Type/Catalog/Pages 2 0 R>>", "<</Type/Pages/Kids[3 0 R]/Count 1>>",
      fmt::format("<</Type/Page/Parent 2 0 R/MediaBox[0 0 {:.1f} {:.1f}]/Contents 4 0 "
                  "R/Resources<</XObject<</P 5 0 R>>>>>>",
                  width, height),
      stream("", fmt::format("{:.1f} 0 0 {:.1f} 0 0 cm /P Do", width, height)),
      stream(
          fmt::format("/Subtype/Image/Width {0}/Height {1}/ColorSpace/DeviceRGB/BitsPerComponent "
                      "8/Filter/FlateDecode/DecodeParms<</Predictor 15/Colors 3/Columns {0}>>",
                      raster.width, raster.height()),
          Deflated(raster))};
  std::string pdf = "%PDF-1.4\n";
  std::string index = "xref\n0 6\n0000000000 65535 f \n";
  for (size_t i = 0; i < std::size(objects); ++i) {
    index += fmt::format("{:010} 00000 n \n", pdf.size());
    pdf += fmt::format("{} 0 obj\n{}\nendobj\n", i + 1, objects[i]);
  }
  return fmt::format("{}{}trailer\n<</Size 6/Root 1 0 R>>\nstartxref\n{}\n%%EOF\n", pdf, index,
                     pdf.size());
}

}  // namespace heddle
