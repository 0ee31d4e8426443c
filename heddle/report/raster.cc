#include "heddle/report/raster.h"

#include <algorithm>
#include <cmath>

#include "heddle/core/text.h"

namespace heddle {
namespace {

// The characters from '!' to '~', each as strokes through points "xy" of a grid. x runs from 0
// to 4. y is 0 at the top of a capital, 2 at that of a small letter, 6 on the baseline and 8 below
// it.
// clang-format off
constexpr std::string_view kGlyphs[] = {
    "2024 2626", "1011 3031", "1115 3135 0242 0444", "413010010213334445361605 2027",
    "0640 0010110100 3545463635", "4612112031320405162644", "2021", "30121436", "10323416",
    "2125 0244 0442", "2125 0343", "252617", "1333", "2626", "0640", "100105163645413010",
    "112026 1646", "01103041420646", "01103041423323 334445361605", "36300444",
    "400002324345361605", "3020020516364544331304", "004016", "13020110304142331304051636454433",
    "1626444130100102133342", "2222 2525", "2222 252617", "410345", "0242 0444", "014305",
    "01103041422324 2626", "4424224244 4241301001051646", "062046 1434",
    "00063645443303 3342413000", "4130100105163645", "00063645413000", "40000646 0333",
    "400006 0333", "41301001051636454323", "0006 4046 0343", "1030 2026 1636", "4045361605",
    "0006 400346", "000646", "0600234046", "06004640", "100105163645413010", "06003041423303",
    "100105163645413010 2447", "06003041423303 2346", "413010010213334445361605", "0040 2026",
    "000516364540", "002640", "0016233640", "0046 4006", "002340 2326", "00400646", "30101636",
    "0046", "10303616", "122032", "0747", "1021", "12324346 441405163645",
    "0006 0312324345361605", "4332120305163645", "4046 4332120305163645", "04444332120305163645",
    "40302126 1242", "4247381807 4332120305163645", "0006 0312324346", "122226 1636 2020",
    "2232372818 3030", "0006 320446", "1020253646", "0602 03122326 23324346", "0602 0312324346",
    "120305163645433212", "0208 0312324345361605", "4248 4332120305163645", "1216 13223243",
    "4212031434453606", "10152636 0232", "0205163645 4246", "022642", "0216243642", "0246 4206",
    "0226 421808", "02420646", "30212213242536", "2027", "10212233242516", "03123443",
};
// clang-format on
static_assert(std::size(kGlyphs) == '~' - ' ');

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

  void Draw(const Picture::Text& text) {
    double along = -TextWidth(text.text.size(), text.size) * static_cast<int>(text.anchor) / 2;
    for (const char c : text.text) {
      if (c != ' ') DrawGlyph(kGlyphs[(c > ' ' && c <= '~' ? c : '?') - '!'], text, along);
      along += TextWidth(1, text.size);
    }
  }

  Raster raster;

 private:
  struct Point {
    double x, y;
  };

  static double Distance(Point p, Point a, Point b) {
    const Point d{b.x - a.x, b.y - a.y};
    const double t = std::clamp(
        ((p.x - a.x) * d.x + (p.y - a.y) * d.y) / std::max(d.x * d.x + d.y * d.y, 1e-9), 0.0, 1.0);
    const Point gap{p.x - a.x - t * d.x, p.y - a.y - t * d.y};
    return std::sqrt(gap.x * gap.x + gap.y * gap.y);
  }

  void DrawGlyph(std::string_view glyph, const Picture::Text& text, double along) {
    const auto place = [&](double x, double y) {
      const Point own{along + (x + 1) * 0.1 * text.size, (y - 3.3) * 0.118 * text.size};
      return text.upright ? Point{text.x + own.y, text.y - own.x}
                          : Point{text.x + own.x, text.y + own.y};
    };
    std::vector<std::pair<Point, Point>> segments;
    for (const std::string_view stroke : Split(glyph, " ")) {
      for (size_t i = 0; i + 3 < stroke.size(); i += 2)
        segments.emplace_back(place(stroke[i] - '0', stroke[i + 1] - '0'),
                              place(stroke[i + 2] - '0', stroke[i + 3] - '0'));
    }
    const Point a = place(-2, -2);
    const Point b = place(6, 10);
    const double radius = std::max(0.5, 0.042 * text.size);
    Each({std::min(a.x, b.x), std::min(a.y, b.y), std::abs(b.x - a.x), std::abs(b.y - a.y)},
         [&](double x, double y, Colour& pixel) {
           double nearest = HUGE_VAL;
           for (const auto& [from, to] : segments)
             nearest = std::min(nearest, Distance({x, y}, from, to) -
                                             (from.x == to.x && from.y == to.y ? radius / 2 : 0));
           if (nearest < radius + 0.5)
             pixel = Blend(pixel, text.colour, std::min(1.0, radius + 0.5 - nearest));
         });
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
