#pragma once

#include <string>

#include "heddle/report/raster.h"

namespace heddle {

// The bytes of a PNG file.
std::string EncodePng(const Raster& raster);

// A zlib stream of the pixels' red, green and blue bytes, which is how a PDF holds an image.
std::string CompressPixels(const Raster& raster);

}  // namespace heddle
