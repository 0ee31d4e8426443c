#include "heddle/diff/recordings/piece.h"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <map>

#include "heddle/core/error.h"

namespace heddle::diff {

Tensor Piece::Load() const {
  const int64_t bytes = NumElements(shape) * SizeOf(dtype);
  std::error_code error;
  const auto size = static_cast<int64_t>(std::filesystem::file_size(file, error));
  if (error || start < 0 || start > size - bytes)
    throw UsageError(fmt::format("cannot read {}: it is missing or cut short", file.string()));
  const Tensor tensor(LogicalGpu::Host(), shape, dtype == DType::kBool ? DType::kU8 : dtype);
  // Read rather than mapped, so that memory goes back with each tensor.
  if (!std::ifstream(file, std::ios::binary).seekg(start).read(tensor.data<char>(), bytes))
    throw UsageError("cannot read " + file.string());
  return tensor;
}

const Pieces* Named(const NamedPieces& tensors, std::string_view name) {
  for (const auto& [own, pieces] : tensors) {
    if (own == name) return &pieces;
  }
  return nullptr;
}

std::vector<std::vector<size_t>> WholeSets(const Pieces& boxes) {
  std::vector<std::vector<size_t>> sets;
  std::vector<int64_t> covered;
  std::map<std::pair<Shape, Shape>, size_t> holders;
  for (size_t index = 0; index < boxes.size(); ++index) {
    const Piece& box = boxes[index];
    if (!box.placed || box.whole() != boxes[0].whole()) return {};
    if (NumElements(box.shape) == 0) continue;
    const size_t set = holders[{box.placed->offset, box.shape}]++;
    sets.resize(std::max(sets.size(), set + 1));
    covered.resize(sets.size());
    sets[set].push_back(index);
    covered[set] += NumElements(box.shape);
  }
  const auto is_whole = [&](int64_t count) { return count == NumElements(boxes[0].whole()); };
  return std::ranges::all_of(covered, is_whole) ? sets : decltype(sets)();
}

}  // namespace heddle::diff
