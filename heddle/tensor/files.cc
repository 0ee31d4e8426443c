#include "heddle/tensor/files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "heddle/core/descriptor.h"
#include "heddle/core/error.h"
#include "heddle/core/text.h"
#include "heddle/tensor/strided_loop.h"

namespace heddle {
namespace {

namespace fs = std::filesystem;

std::vector<StoredTensor> ReadOneFile(const Path& path, const std::string& name) {
  try {
    const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    struct stat status {};
    if (!file.is_open() || fstat(file.get(), &status) != 0) throw UsageError(std::strerror(errno));
    if (!S_ISREG(status.st_mode) || status.st_size == 0)
      throw UsageError("it is empty, or not a regular file");
    const size_t size = status.st_size;
    void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
    if (data == MAP_FAILED) throw UsageError(std::strerror(errno));
    const std::shared_ptr<const void> owner(data, [size](void* mapped) { munmap(mapped, size); });
    const std::string_view bytes(static_cast<const char*>(data), size);
    if (bytes.starts_with("PK\3\4"))
      throw UsageError(
          "it is a zip archive, as from np.savez or torch.save; use np.save or safetensors");
    if (bytes.starts_with("version https://git-lfs"))
      throw UsageError("it is a Git LFS pointer, not the data");
    const bool is_npy = bytes.starts_with("\x93NUMPY");
    if (Lower(path.extension().string()) == (is_npy ? ".safetensors" : ".npy")) {
      throw UsageError(is_npy ? "it is named .safetensors, but is a .npy file"
                              : "it is named .npy, but does not begin as one does");
    }
    if (!is_npy) return ParseSafetensors(bytes, owner);
    StoredTensor tensor = ParseNpy(bytes, owner);
    tensor.name = name;
    return {tensor};
  } catch (const UsageError& error) {
    throw UsageError(
        fmt::format("cannot read {}: {}", OneLine(path.string()), OneLine(error.what())));
  }
}

// `above` holds the folders that lead here, so that a link back to one of them ends the walk.
void ListFiles(const Path& folder, std::set<Path> above, std::vector<Path>& files) {
  if (!above.insert(RealPath(folder)).second) return;
  std::error_code error;
  const fs::directory_iterator entries(folder, error);
  if (error) throw UsageError(fmt::format("cannot read {}: {}", folder.string(), error.message()));
  for (const fs::directory_entry& entry : entries) {
    // macOS leaves ._ files of metadata beside the real ones.
    const std::string name = entry.path().filename();
    if (name.starts_with("._") || name == ".DS_Store" || name == ".git") continue;
    if (entry.is_directory(error)) {
      ListFiles(entry.path(), above, files);
    } else {
      files.push_back(entry.path());
    }
  }
}

}  // namespace

Tensor StoredTensor::Load(const Shape& offset, const Shape& box) const {
  Tensor loaded(LogicalGpu::Host(), box, dtype);
  const int64_t size = SizeOf(dtype);
  int64_t first = 0;
  for (size_t dim = 0; dim < offset.size(); ++dim) first += offset[dim] * strides[dim];
  const StridedLoop<2> loop(box, {&strides, &loaded.strides()});
  loop.ForEachRun(0, loaded.numel(), loop.step(0) == 1 ? loaded.numel() : 1,
                  [&](const auto& at, int64_t length) {
                    std::memcpy(loaded.data() + at.of[1] * size,
                                data.get() + (first + at.of[0]) * size, length * size);
                  });
  for (int64_t i = 0; i < loaded.numel() && (byte_swapped || dtype == DType::kBool); ++i) {
    std::byte* element = loaded.data() + i * size;
    std::reverse(element, element + size);
    if (dtype == DType::kBool && *element != std::byte{0}) *element = std::byte{1};
  }
  return loaded;
}

std::vector<StoredTensor> ReadTensors(const Path& path, std::vector<Path>* skipped) {
  std::vector<StoredTensor> tensors;
  std::vector<Path> files;
  std::error_code error;
  if (fs::is_directory(path, error)) {
    ListFiles(path, {}, files);
  } else {
    tensors = ReadOneFile(path, path.stem());
  }
  for (const Path& file : files) {
    const Path relative = file.lexically_relative(path);
    const std::string extension = Lower(relative.extension().string());
    if (extension != ".npy" && extension != ".safetensors") {
      if (skipped != nullptr) skipped->push_back(relative);
      continue;
    }
    const std::string stem = Path(relative).replace_extension();
    for (StoredTensor& tensor : ReadOneFile(file, stem)) {
      if (extension != ".npy") tensor.name = stem + "/" + tensor.name;
      tensors.push_back(std::move(tensor));
    }
  }
  if (tensors.empty())
    throw UsageError(
        fmt::format("{} holds no tensors in .npy or .safetensors form", path.string()));
  std::sort(tensors.begin(), tensors.end(), [](const StoredTensor& a, const StoredTensor& b) {
    return strverscmp(a.name.c_str(), b.name.c_str()) < 0;
  });
  return tensors;
}

}  // namespace heddle
