#include "heddle/tensor/files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "heddle/core/descriptor.h"
#include "heddle/core/error.h"
#include "heddle/core/sizes.h"
#include "heddle/core/text.h"
#include "heddle/tensor/strided_loop.h"

namespace heddle {
namespace {

[[noreturn]] void Refuse(const Path& path, std::string_view reason) {
  throw UsageError(fmt::format("cannot read {}: {}", OneLine(path.string()), OneLine(reason)));
}

}  // namespace

MappedFile::MappedFile(Path name) : path(std::move(name)) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status {};
  if (!file.is_open() || fstat(file.get(), &status) != 0) Refuse(path, std::strerror(errno));
  if (!S_ISREG(status.st_mode) || status.st_size == 0)
    Refuse(path, "it is empty, or not a regular file");
  const size_t size = status.st_size;
  void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (data == MAP_FAILED) Refuse(path, std::strerror(errno));
  owner = {data, [size](void* mapped) { munmap(mapped, size); }};
  bytes = {static_cast<const char*>(data), size};
}

void MappedFile::Release(StoredTensor& tensor) const {
  const int64_t start = reinterpret_cast<const char*>(tensor.data.get()) - bytes.data();
  tensor.data.reset();
  tensor.map = [start, name = path.string(), size = bytes.size()] {
    const MappedFile file(name);
    if (file.bytes.size() != size) Refuse(name, "it has changed while it was being read");
    return std::shared_ptr<const std::byte>(
        file.owner, reinterpret_cast<const std::byte*>(file.bytes.data()) + start);
  };
}

void StoredTensor::SetType(std::string_view type) {
  static const std::map<std::string_view, std::string_view> kPairs{
      {"c64", "f32"},        {"complex32", "f16"},          {"complex64", "f32"},
      {"complex128", "f64"}, {"clongdouble", "longdouble"}, {"float4_e2m1fn_x2", "f4"}};
  if (const auto pair = kPairs.find(type); pair != kPairs.end()) {
    type = pair->second;
    NumElements(strides.empty() ? Shape() : Shape{std::ranges::max(strides), 2});
    for (int64_t& stride : strides) stride *= 2;
    shape.push_back(2);
    strides.push_back(1);
  }
  NumElements(shape);
  encoding = FindEncoding(type);
  dtype = encoding != nullptr ? encoding->read_as : ParseDType(type);
}

int64_t StoredTensor::Extent() const {
  if (NumElements(shape) == 0) return 0;
  int64_t elements = 1;
  for (size_t dim = 0; dim < shape.size(); ++dim)
    elements += NumElements({shape[dim] - 1, strides[dim]});
  const int64_t bits = encoding != nullptr ? encoding->bits : 8 * SizeOf(dtype);
  return NumElements({elements / 8, bits}) + CeilDiv(elements % 8 * bits, int64_t{8});
}

Tensor StoredTensor::Load(const Shape& offset, const Shape& box) const {
  Tensor loaded(LogicalGpu::Host(), box, dtype);
  const int64_t size = SizeOf(dtype);
  int64_t first = 0;
  for (size_t dim = 0; dim < offset.size(); ++dim) first += offset[dim] * strides[dim];
  const StridedLoop<2> loop(box, {&strides, &loaded.strides()});
  const std::shared_ptr<const std::byte> bytes = map ? map() : data;
  if (encoding != nullptr) {
    loop.ForEachRun(0, loaded.numel(), 1, [&](const auto& at, int64_t) {
      const double value = encoding->decode(bytes.get(), first + at.of[0]);
      if (dtype == DType::kF64) loaded.data<double>()[at.of[1]] = value;
      if (dtype == DType::kF32) loaded.data<float>()[at.of[1]] = static_cast<float>(value);
    });
    return loaded;
  }
  loop.ForEachRun(0, loaded.numel(), loop.step(0) == 1 ? loaded.numel() : 1,
                  [&](const auto& at, int64_t length) {
                    std::memcpy(loaded.data() + at.of[1] * size,
                                bytes.get() + (first + at.of[0]) * size, length * size);
                  });
  for (int64_t i = 0; i < loaded.numel() && (byte_swapped || dtype == DType::kBool); ++i) {
    std::byte* element = loaded.data() + i * size;
    std::reverse(element, element + size);
    if (dtype == DType::kBool && *element != std::byte{0}) *element = std::byte{1};
  }
  return loaded;
}

std::vector<StoredTensor> ReadTensors(const MappedFile& file) {
  std::vector<StoredTensor> tensors;
  try {
    if (file.bytes.starts_with("PK\3\4"))
      throw UsageError(
          "it is a zip archive, as from np.savez or torch.save; use np.save or safetensors");
    if (file.bytes.starts_with("version https://git-lfs"))
      throw UsageError("it is a Git LFS pointer, not the data");
    const bool is_npy = file.bytes.starts_with("\x93NUMPY");
    if (Lower(file.path.extension().string()) == (is_npy ? ".safetensors" : ".npy")) {
      throw UsageError(is_npy ? "it is named .safetensors, but is a .npy file"
                              : "it is named .npy, but does not begin as one does");
    }
    tensors = is_npy ? std::vector{ParseNpy(file.bytes, file.owner)}
                     : ParseSafetensors(file.bytes, file.owner);
    if (is_npy) tensors[0].name = file.path.stem();
  } catch (const UsageError& error) {
    Refuse(file.path, error.what());
  }
  SortByName(tensors);
  return tensors;
}

void SortByName(std::vector<StoredTensor>& tensors) {
  std::ranges::sort(tensors, [](const StoredTensor& a, const StoredTensor& b) {
    return strverscmp(a.name.c_str(), b.name.c_str()) < 0;
  });
}

}  // namespace heddle
