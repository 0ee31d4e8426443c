#pragma once

// NumPy's .npy and the .safetensors format. Files are mapped, so their size does not matter.

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "heddle/core/files.h"
#include "heddle/tensor/encodings.h"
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
  // Gives `data` if that is null. A process can map only some 65,000 files at once.
  std::function<std::shared_ptr<const std::byte>()> map;
  const Encoding* encoding = nullptr;  // Of the elements, if they are not of `dtype`.

  // Takes a name of safetensors, NumPy or PyTorch, once `shape` and `strides` are set. Complex
  // numbers get a last dim of 2. Throws UsageError.
  void SetType(std::string_view type);
  // From the first element to the end of the last.
  int64_t Extent() const;

  // A contiguous copy on the host, of a box or of the whole.
  Tensor Load(const Shape& offset, const Shape& box) const;
  Tensor Load() const { return Load(Shape(shape.size()), shape); }
};

// Each throws UsageError, naming what is wrong. `bytes` views the memory that `owner` keeps alive.
StoredTensor ParseNpy(std::string_view bytes, const std::shared_ptr<const void>& owner);
std::vector<StoredTensor> ParseSafetensors(std::string_view bytes,
                                           const std::shared_ptr<const void>& owner);

// The bytes of a file. Throws UsageError.
struct MappedFile {
  explicit MappedFile(Path name);

  // Makes a tensor that lies in this file map it anew whenever it is loaded.
  void Release(StoredTensor& tensor) const;

  Path path;
  std::string_view bytes;
  std::shared_ptr<const void> owner;
};

// The tensors of a file of either format, in natural order of their names: layers.2 before
// layers.10. A .npy file's tensor is named after the file.
std::vector<StoredTensor> ReadTensors(const MappedFile& file);

void SortByName(std::vector<StoredTensor>& tensors);

// The tensors are contiguous and on the host. `offsets` gets where each lies in the file.
std::string ToSafetensors(const std::vector<std::pair<std::string, Tensor>>& tensors,
                          std::vector<int64_t>* offsets = nullptr);

}  // namespace heddle
