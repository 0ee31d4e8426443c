#include "heddle/report/png.h"

// Its functions stay private to this file, so a program that links heddle may have its own stb.
#define STB_IMAGE_WRITE_STATIC
#define STB_IMAGE_WRITE_IMPLEMENTATION
#include <stb_image_write.h>

#include <cstdlib>
#include <memory>
#include <new>

namespace heddle {
namespace {

constexpr int kChannels = 3;

std::vector<unsigned char> RgbBytes(const Raster& raster) {
  std::vector<unsigned char> bytes;
  bytes.reserve(raster.pixels.size() * kChannels);
  for (const Colour pixel : raster.pixels) {
    for (const int shift : {16, 8, 0}) bytes.push_back(static_cast<unsigned char>(pixel >> shift));
  }
  return bytes;
}

// Copies and frees a buffer that stb has returned. It returns none only if memory runs out.
std::string TakeBuffer(unsigned char* buffer, int length) {
  if (buffer == nullptr) throw std::bad_alloc();
  const std::unique_ptr<void, void (*)(void*)> owner(buffer, std::free);
  return {reinterpret_cast<const char*>(buffer), static_cast<size_t>(length)};
}

}  // namespace

std::string EncodePng(const Raster& raster) {
  const auto width = static_cast<int>(raster.width);
  const auto height = static_cast<int>(raster.height());
  int length = 0;
  unsigned char* png = stbi_write_png_to_mem(RgbBytes(raster).data(), width * kChannels, width,
                                             height, kChannels, &length);
  return TakeBuffer(png, length);
}

std::string CompressPixels(const Raster& raster) {
  std::vector<unsigned char> bytes = RgbBytes(raster);
  int length = 0;
  unsigned char* stream = stbi_zlib_compress(bytes.data(), static_cast<int>(bytes.size()), &length,
                                             stbi_write_png_compression_level);
  return TakeBuffer(stream, length);
}

}  // namespace heddle
