#pragma once

#include <optional>

#include "heddle/tensor/files.h"

namespace heddle::compare {

// The tensors of a file, of the files that a checkpoint's index names, or of all files under a
// folder, whose links are followed. They can be loaded while this lives.
class Dump {
 public:
  // Throws UsageError.
  explicit Dump(const Path& path);

  // In natural order. In a folder each name begins with that of its file.
  std::vector<StoredTensor> Named() const;
  // Without those beginnings, as a checkpoint needs whose shards are cut elsewhere. Empty if two
  // would be the same.
  std::vector<StoredTensor> NamedWithoutFiles() const;
  // The folder's other files, relative to it.
  const std::vector<Path>& skipped() const { return skipped_; }

 private:
  void Add(std::vector<StoredTensor> tensors, const Path& relative, bool are_named);

  std::optional<ScratchFolder> scratch_;
  std::vector<StoredTensor> tensors_;
  std::vector<std::string> prefixes_;  // For each tensor.
  std::vector<Path> skipped_;
};

}  // namespace heddle::compare
