#pragma once

#include <vector>

#include "heddle/tensor/files.h"

namespace heddle::compare {

// Whether it begins as a file of np.savez or torch.save does.
bool IsArchive(std::string_view bytes);

// The tensors of each such file. Python's own zip and pickle readers find them, and run no code of
// the file's. What is compressed is unpacked into `scratch`. Throws UsageError.
std::vector<std::vector<StoredTensor>> ReadArchives(const std::vector<Path>& paths,
                                                    const Path& scratch);

}  // namespace heddle::compare
