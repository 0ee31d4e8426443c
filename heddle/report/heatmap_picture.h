#pragma once

#include <functional>

#include "heddle/report/heatmap.h"
#include "heddle/report/html.h"
#include "heddle/report/picture.h"

namespace heddle {

// The map with labelled axes. Its cells take `width` by `height` pixels.
Picture PaintHeatmap(const Heatmap& map, double width, double height,
                     const std::function<Colour(float)>& colour_of);

// The places and values of the cells of that picture. The caller adds what the values mean.
HoverValues HoverValuesOf(const Heatmap& map, const Picture& picture);

}  // namespace heddle
