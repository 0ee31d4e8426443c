#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "heddle/core/path.h"

namespace heddle {

// Throws UsageError if the file is missing, is no regular file or holds over `limit` bytes.
std::string ReadFile(const Path& path, int64_t limit = int64_t{1} << 30);

// The same, or all that a pipe delivers.
std::string ReadFileOrPipe(const Path& path, int64_t limit = int64_t{1} << 30);

// For scratch files, which nobody reads while they are being written.
void WriteFile(const Path& path, std::string_view bytes);

// Readers see the old contents or the new, never a part. A link is followed, an existing file
// keeps its mode, and a pipe or a device is simply written to.
void WriteFileAtomically(const Path& path, std::string_view bytes);

// Throws UsageError unless `output` can be written and is another file than `input`. Commands ask
// before they start, so that a slip of the hand costs neither the input nor the run.
void RequireWritable(const Path& output, const Path& input = {});

// Looks `name` up on PATH, unless it holds a slash. The result is absolute.
std::optional<Path> FindProgram(const std::string& name);

Path ThisProgram();

// `name` under $HEDDLE_CACHE, $XDG_CACHE_HOME/heddle or ~/.cache/heddle; made if missing.
Path CacheFolder(std::string_view name);

// Removes a tree, even where a child has made parts of it read-only. Never throws.
void RemoveTree(const Path& path) noexcept;

// A new private folder, removed with everything in it.
class ScratchFolder {
 public:
  explicit ScratchFolder(const Path& parent = std::filesystem::temp_directory_path());
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() { RemoveTree(path_); }

  const Path& path() const { return path_; }
  Path operator/(const Path& name) const { return path_ / name; }

 private:
  Path path_;
};

}  // namespace heddle
