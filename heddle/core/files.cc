#include "heddle/core/files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <set>

#include "heddle/core/deadline.h"
#include "heddle/core/descriptor.h"
#include "heddle/core/error.h"
#include "heddle/core/sizes.h"
#include "heddle/core/text.h"

namespace heddle {
namespace {

namespace fs = std::filesystem;

Path FolderOf(const Path& path) { return path.has_parent_path() ? path.parent_path() : "."; }

void MakeRemovable(const Path& folder) {
  std::error_code ignored;
  fs::permissions(folder, fs::perms::owner_all, fs::perm_options::add, ignored);
  for (const auto& entry : fs::directory_iterator(folder, ignored)) {
    if (fs::is_directory(entry.symlink_status(ignored))) MakeRemovable(entry.path());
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

std::string ReadFile(const Path& path, int64_t limit) {
  const auto refusal = [&](std::string_view reason) {
    return UsageError(fmt::format("cannot read {}: {}", path.string(), reason));
  };
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status {};
  if (!file.is_open() || fstat(file.get(), &status) != 0) throw refusal(std::strerror(errno));
  if (S_ISDIR(status.st_mode)) throw refusal("it is a folder");
  if (!S_ISREG(status.st_mode)) throw refusal("it is not a regular file");
  if (status.st_size > limit) {
    throw refusal(fmt::format("it holds {}, and the limit is {}", FormatBytes(status.st_size),
                              FormatBytes(limit)));
  }
  std::string bytes;
  bytes.reserve(status.st_size);
  char block[1 << 16];
  while (const ssize_t count = read(file.get(), block, sizeof(block))) {
    if (count < 0 && errno != EINTR) throw refusal(std::strerror(errno));
    if (count > 0) bytes.append(block, count);
  }
  return bytes;
}

std::string ReadFileOrPipe(const Path& path, int64_t limit) {
  const bool is_input = path == "/dev/stdin";
  if (!is_input && !std::filesystem::is_fifo(path)) return ReadFile(path, limit);
  const Descriptor pipe(is_input ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!pipe.is_open()) ThrowErrno("cannot open " + path.string());
  std::string bytes;
  for (std::string part(1 << 16, '\0'); std::ssize(bytes) <= limit;) {
    WaitReadable({pipe.get()}, Deadline::Never());
    const ssize_t count = read(pipe.get(), part.data(), part.size());
    if (count == 0) return bytes;
    if (count < 0) ThrowErrno("cannot read " + path.string());
    bytes.append(part, 0, count);
  }
  throw UsageError(fmt::format("{} delivers over {}", path.string(), FormatBytes(limit)));
}

void WriteFile(const Path& path, std::string_view bytes) {
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (!file.is_open() || !file.WriteAll(bytes)) ThrowErrno("cannot write " + path.string());
}

void WriteFileAtomically(const Path& path, std::string_view bytes, fs::perms allowed) {
  struct stat old {};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {
    WriteFile(path, bytes);
    return;
  }
  const Path target = exists ? fs::canonical(path) : path;
  static std::atomic<int> serial;
  const Path draft = FolderOf(target) / fmt::format(".heddle-{}-{}.tmp", getpid(), serial++);
  const mode_t mode = (exists ? old.st_mode : 0666) & static_cast<mode_t>(allowed);
  const Descriptor file(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (file.is_open() && exists) fchmod(file.get(), mode);
  if (!file.is_open() || !file.WriteAll(bytes) || fdatasync(file.get()) != 0 ||
      rename(draft.c_str(), target.c_str()) != 0) {
    const int error = errno;
    if (file.is_open()) unlink(draft.c_str());
    errno = error;
    ThrowErrno("cannot write " + path.string());
  }
}

void RequireWritable(const Path& output) {
  const auto refusal = [&](std::string_view reason) {
    return UsageError(fmt::format("cannot write {}: {}", output.string(), reason));
  };
  std::error_code ignored;
  if (output.empty()) throw UsageError("the name of an output file is empty");
  if (fs::is_directory(output, ignored)) throw refusal("it is a folder");
  const Path gate = fs::is_other(fs::status(output, ignored)) ? output : FolderOf(output) / ".";
  if (access(gate.c_str(), W_OK) != 0) throw refusal(std::strerror(errno));
}

std::vector<Path> FilesUnder(const Path& folder) {
  std::vector<Path> files;
  ListFiles(folder, {}, files);
  return files;
}

Path RealPath(const Path& path) {
  std::error_code error;
  Path real = fs::weakly_canonical(fs::absolute(path), error);
  if (error) real = fs::absolute(path).lexically_normal();
  return real.has_filename() ? real : real.parent_path();
}

bool IsWithin(const Path& path, const Path& folder) {
  return std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first ==
         folder.end();
}

std::optional<Path> FindProgram(const std::string& name) {
  const char* search = std::getenv("PATH");
  if (search == nullptr) search = "/usr/bin:/bin";
  for (const std::string_view folder : Split(Contains(name, "/") ? "" : search, ":")) {
    const Path candidate = Path(folder) / name;
    std::error_code ignored;
    if (fs::is_regular_file(candidate, ignored) && access(candidate.c_str(), X_OK) == 0) {
      return fs::absolute(candidate);
    }
  }
  return std::nullopt;
}

Path ThisProgram() { return fs::read_symlink("/proc/self/exe"); }

std::optional<Path> PathFromEnvironment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return fs::absolute(value);
}

Path CacheFolder(std::string_view name) {
  const auto base = [] {
    if (const auto own = PathFromEnvironment("HEDDLE_CACHE")) return *own;
    if (const auto shared = PathFromEnvironment("XDG_CACHE_HOME")) return *shared / "heddle";
    return PathFromEnvironment("HOME").value_or("/nonexistent") / ".cache" / "heddle";
  };
  const Path folder = base() / name;
  std::error_code error;
  if (fs::create_directories(folder, error)) fs::permissions(folder, fs::perms::owner_all, error);
  if (error || access(folder.c_str(), W_OK) != 0) {
    throw UsageError(fmt::format("cannot write the cache {}. Set HEDDLE_CACHE to another folder.",
                                 folder.string()));
  }
  return folder;
}

void RemoveTree(const Path& path) noexcept {
  std::error_code error;
  fs::remove_all(path, error);
  if (!error) return;
  MakeRemovable(path);
  fs::remove_all(path, error);
}

ScratchFolder::ScratchFolder(const Path& parent) {
  std::string pattern = fs::absolute(parent / "heddle-XXXXXX");
  if (mkdtemp(pattern.data()) == nullptr) ThrowErrno("cannot make a folder in " + parent.string());
  path_ = fs::canonical(pattern);
}

}  // namespace heddle
