#pragma once

#include "heddle/report/picture.h"

namespace heddle {

struct Raster {
  size_t width;
  std::vector<Colour> pixels;

  size_t height() const { return pixels.size() / width; }
};

// Needs no font on the machine, which a cluster's nodes often lack.
Raster Rasterise(const Picture& picture);

}  // namespace heddle
