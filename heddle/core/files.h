#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "heddle/core/path.h"

namespace heddle {

// Throws UsageError if the file is missing, is no regular file or holds over `limit` bytes.
std::string ReadFile(const Path& path, int64_t limit = int64_t{1} << 30);

// The same, or all that a pipe delivers.
std::string ReadFileOrPipe(const Path& path, int64_t limit = int64_t{1} << 30);

// For scratch files, which nobody reads while they are being written.
void WriteFile(const Path& path, std::string_view bytes);

// Readers see the old contents or the new, never a part. A link is followed, an existing file
// keeps as much of its mode as is `allowed`, and a pipe or a device is simply written to.
void WriteFileAtomically(const Path& path, std::string_view bytes,
                         std::filesystem::perms allowed = std::filesystem::perms::mask);

// Throws UsageError unless `output` can be written. RunFiles decides whether it may be.
void RequireWritable(const Path& output);

// All that are no folders, at any depth. Links are followed, and .git is left out, as is what macOS
// leaves beside files. Throws UsageError.
std::vector<Path> FilesUnder(const Path& folder);

// Absolute, and with the links resolved as far as the path exists.
Path RealPath(const Path& path);

// Whether `path` is `folder` or lies below it. It compares the names alone.
bool IsWithin(const Path& path, const Path& folder);

// Looks `name` up on PATH, unless it holds a slash. The result is absolute.
std::optional<Path> FindProgram(const std::string& name);

Path ThisProgram();

// Nothing if the variable is unset or empty. The result is absolute.
std::optional<Path> PathFromEnvironment(const char* name);

// `name` under $HEDDLE_CACHE, $XDG_CACHE_HOME/heddle or ~/.cache/heddle; made if missing, for
// its owner alone, since it holds what was compiled from the owner's sources.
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
