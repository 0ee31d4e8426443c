#pragma once

// NumPy's .npy and the .safetensors format. Files are mapped, so their size does not matter.

#include <memory>
#include <string>
#include <vector>

#include "heddle/core/files.h"
#include "heddle/tensor/tensor.h"

namespace heddle {

// A tensor as it lies in a file: maybe unaligned, in Fortran order, or in the other byte order.
struct StoredTensor {
  std::string name;
  DType dtype = DType::kF32;
  Shape shape;
  Shape strides;
  bool byte_swapped = false;
  std::shared_ptr<const std::byte> data;

  // A contiguous copy on the host, of a box or of the whole.
  Tensor Load(const Shape& offset, const Shape& box) const;
  Tensor Load() const { return Load(Shape(shape.size()), shape); }
};

// Each throws UsageError, naming what is wrong. `bytes` views the memory that `owner` keeps alive.
StoredTensor ParseNpy(std::string_view bytes, const std::shared_ptr<const void>& owner);
std::vector<StoredTensor> ParseSafetensors(std::string_view bytes,
                                           const std::shared_ptr<const void>& owner);

// The tensors of a file of either format, or of all such files under a folder, in natural order of
// their names: layers.2 before layers.10. A .npy file's tensor is named after the file. Links are
// followed. `skipped` gets the folder's other files, relative to it.
std::vector<StoredTensor> ReadTensors(const Path& path, std::vector<Path>* skipped = nullptr);

// The tensors are contiguous and on the host. `offsets` gets where each lies in the file.
std::string ToSafetensors(const std::vector<std::pair<std::string, Tensor>>& tensors,
                          std::vector<int64_t>* offsets = nullptr);

}  // namespace heddle
