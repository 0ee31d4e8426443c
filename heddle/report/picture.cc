#include "heddle/report/picture.h"

#include <fmt/format.h>

#include <cmath>

#include "heddle/core/text.h"
#include "heddle/report/html.h"
#include "heddle/report/png.h"
#include "heddle/report/raster.h"

namespace heddle {
namespace {

// Beyond this an SVG holds the cells as one image.
constexpr size_t kMostRectangles = 1024;
// A picture has 100 pixels to the inch, and a PDF 72 points.
constexpr double kPointsInAPixel = 0.72;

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
        Placed(grid.area), Base64(EncodePng({grid.columns, grid.colours})));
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

std::string ToPng(const Picture& picture) { return EncodePng(Rasterise(picture)); }

std::string ToPdf(const Picture& picture) {
  const Raster raster = Rasterise(picture);
  const auto stream = [](const std::string& keys, const std::string& bytes) {
    return fmt::format("<<{}/Length {}>>\nstream\n{}\nendstream", keys, bytes.size(), bytes);
  };
  const double width = kPointsInAPixel * picture.width;
  const double height = kPointsInAPixel * picture.height;
  const std::string objects[] = {
      "<</Type/Catalog/Pages 2 0 R>>", "<</Type/Pages/Kids[3 0 R]/Count 1>>",
      fmt::format("<</Type/Page/Parent 2 0 R/MediaBox[0 0 {:.1f} {:.1f}]/Contents 4 0 "
                  "R/Resources<</XObject<</P 5 0 R>>>>>>",
                  width, height),
      stream("", fmt::format("{:.1f} 0 0 {:.1f} 0 0 cm /P Do", width, height)),
      stream(
          fmt::format("/Subtype/Image/Width {0}/Height {1}/ColorSpace/DeviceRGB/BitsPerComponent "
                      "8/Filter/FlateDecode",
                      raster.width, raster.height()),
          CompressPixels(raster))};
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
