#include "heddle/core/overlay.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <mntent.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <functional>
#include <map>

#include "heddle/core/channel.h"
#include "heddle/core/error.h"

namespace heddle {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostLayers = 128;

// The mount calls of Linux 5.12, which the C libraries of supported systems do not all declare.
constexpr int kOpenTree = 428;
constexpr int kMoveMount = 429;
constexpr int kMountSetattr = 442;
constexpr int kCloneTree = 1;
constexpr int kFromDescriptor = 4;
constexpr int kRecursive = 0x8000;
constexpr uint64_t kReadOnly = 1;

struct MountAttributes {
  uint64_t set = 0, clear = 0, propagation = 0, user_namespace = 0;
};

void Require(int64_t result, std::string_view what) {
  if (result < 0) ThrowErrno(what);
}

void SetAttributes(const Path& mount, int flags, MountAttributes attributes) {
  Require(syscall(kMountSetattr, AT_FDCWD, mount.c_str(), flags, &attributes, sizeof(attributes)),
          "cannot change the mount " + mount.string());
}

Descriptor Open(const Path& path) {
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  Require(file.get(), "cannot open " + path.string());
  return file;
}

Path PathOf(const Descriptor& file) { return fmt::format("/proc/self/fd/{}", file.get()); }

using Named = std::map<std::string, Descriptor>;

// Only a process with one thread may change its user namespace, and heddle must keep its own.
Named InChild(const std::function<Named()>& work) {
  auto [ours, theirs] = Channel::Pair();
  const pid_t pid = fork();
  Require(pid, "cannot start a process");
  if (pid == 0) {
    try {
      for (const auto& [name, file] : work()) theirs.Send({"result", name}, file.get());
      theirs.Send({"done", ""});
    } catch (const std::exception& error) {
      theirs.Send({"error", error.what()});
    }
    _exit(0);
  }
  theirs.Close();
  Named results;
  std::optional<Channel::Message> message;
  while ((message = ours.Receive()) && message->fields[0] == "result")
    results[message->fields[1]] = std::move(message->attachment);
  while (waitpid(pid, nullptr, 0) < 0 && errno == EINTR) {
  }
  if (!message) throw Error("the process that makes the namespace has died");
  if (message->fields[0] == "error") throw Error(message->fields[1]);
  return results;
}

// Gives a part of the copy the original's mode and time. The copy is the user's own, so the owner's
// bits must say what the user may do with the original.
void CopyAttributes(const Path& original, const Path& copy) {
  struct stat status {};
  if (stat(original.c_str(), &status) != 0) return;
  mode_t mode = status.st_mode & 07777 & ~S_IRWXU;
  for (const auto& [right, bit] : {std::pair{R_OK, S_IRUSR}, {W_OK, S_IWUSR}, {X_OK, S_IXUSR}})
    mode |= access(original.c_str(), right) == 0 ? bit : 0;
  chmod(copy.c_str(), mode);
  // A second early, so that a write in the same tick of the clock still shows.
  const timespec time{status.st_mtim.tv_sec - 1, status.st_mtim.tv_nsec};
  const timespec times[] = {time, time};
  utimensat(AT_FDCWD, copy.c_str(), times, 0);
}

void MakeCopy(const Path& folder, const Path& copy, const std::vector<Path>& mirrored) {
  std::map<Path, Path> parts{{folder, copy}};
  for (const Path& wanted : mirrored) {
    std::error_code ignored;
    for (Path path = wanted; path != folder && IsWithin(path, folder); path = path.parent_path()) {
      if (fs::exists(path, ignored)) parts[path] = copy / path.lexically_relative(folder);
    }
  }
  for (const auto& [original, part] : parts) {
    std::error_code ignored;
    if (fs::is_directory(original, ignored)) {
      fs::create_directories(part, ignored);
    } else if (!fs::copy_file(original, part, ignored)) {
      fs::remove(part, ignored);
    }
  }
  for (auto part = parts.rbegin(); part != parts.rend(); ++part)
    CopyAttributes(part->first, part->second);
}

// Relative paths and descriptors spare the quoting that commas and colons in names would need.
// Root in a rootless container may mount, and yet may not set the overlay's usual attributes.
bool Cover(const Path& folder, const Path& layer) {
  const Descriptor lower(open(folder.c_str(), O_PATH | O_CLOEXEC));
  const std::string settings =
      fmt::format("lowerdir={0},upperdir={1}/copy,workdir={1}/work,volatile,userxattr",
                  PathOf(lower).string(), layer.string());
  return mount("overlay", folder.c_str(), "overlay", 0, settings.c_str()) == 0;
}

// Runs in the child. Returns the namespace under the name "", and the copy of each covered folder.
Named Mount(const OverlayPlan& plan, int user_namespace, const Path& store) {
  if (user_namespace >= 0)
    Require(setns(user_namespace, CLONE_NEWUSER), "cannot enter the user namespace");
  Require(unshare(CLONE_NEWNS), "cannot make a mount namespace");
  SetAttributes("/", kRecursive, {.propagation = MS_PRIVATE});
  fs::current_path(store);
  // Clones keep the right to write when the originals lose it. CUDA writes to /proc.
  std::map<Path, Descriptor> clones;
  clones["/proc"];
  for (const Path& path : plan.writable) clones[path];
  for (auto& [path, clone] : clones) {
    clone = Descriptor(static_cast<int>(
        syscall(kOpenTree, AT_FDCWD, path.c_str(), kCloneTree | kRecursive | O_CLOEXEC)));
    if (!clone.is_open() && errno != ENOENT)
      ThrowErrno("cannot keep " + path.string() + " writable");
  }
  Named results;
  for (size_t number = 0; number < plan.covered.size(); ++number) {
    const Path& folder = plan.covered[number];
    const Path layer = std::to_string(number);
    fs::create_directory(layer);
    // Drivers pin shared memory, which must therefore not lie on a disk.
    const bool is_memory = folder == kSharedMemoryFolder;
    if (is_memory) Require(mount("tmpfs", layer.c_str(), "tmpfs", 0, ""), "cannot mount a tmpfs");
    fs::create_directory(layer / "work");
    MakeCopy(folder, layer / "copy", plan.mirrored);
    if (Cover(folder, layer)) {
      results[folder] = Open(layer / "copy");
    } else if (is_memory && mount((layer / "copy").c_str(), folder.c_str(), "", MS_BIND, "") == 0) {
      results[folder] = Open(folder);
    }
  }
  SetAttributes("/", kRecursive, {.set = kReadOnly});
  for (const auto& [folder, copy] : results) SetAttributes(folder, 0, {.clear = kReadOnly});
  for (const auto& [path, clone] : clones) {
    if (clone.is_open())
      Require(syscall(kMoveMount, clone.get(), "", AT_FDCWD, path.c_str(), kFromDescriptor),
              "cannot keep " + path.string() + " writable");
  }
  results[""] = Open("/proc/self/ns/mnt");
  return results;
}

// Changes with every write to the folder. `limit` spares the walk of all that a script has made.
void AppendState(const Path& path, size_t limit, std::string& state) {
  struct stat status {};
  if (lstat(path.c_str(), &status) != 0) return;
  state += fmt::format("{} {} {} {}.{}\n", status.st_ino, status.st_mode, status.st_size,
                       status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
  if (!S_ISDIR(status.st_mode)) return;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(path, ignored)) {
    if (state.size() <= limit) AppendState(entry.path(), limit, state);
  }
}

std::string StateOf(const Descriptor& copy, size_t limit = std::string::npos) {
  std::string state;
  AppendState(PathOf(copy) / ".", limit, state);
  return state;
}

// For each mount point, whether it holds files that can be written.
std::map<Path, bool> Mounts() {
  std::map<Path, bool> mounts;
  const std::unique_ptr<FILE, int (*)(FILE*)> table(setmntent("/proc/self/mounts", "re"),
                                                    endmntent);
  if (!table) ThrowErrno("cannot read /proc/self/mounts");
  std::vector<char> line(1 << 16);
  for (mntent entry{};
       getmntent_r(table.get(), &entry, line.data(), static_cast<int>(line.size())) != nullptr;) {
    mounts[entry.mnt_dir] =
        hasmntopt(&entry, "ro") == nullptr && std::string_view(entry.mnt_type) != "autofs";
  }
  return mounts;
}

void CollectCoverable(const Path& folder, const std::map<Path, bool>& mounts,
                      std::vector<Path>& folders) {
  // These hold no user's files, but devices and sockets, which do not work through an overlay.
  for (const char* system : {"/dev", "/proc", "/run", "/sys"}) {
    if (IsWithin(folder, system) && folder != kSharedMemoryFolder) return;
  }
  const auto next = mounts.upper_bound(folder);
  if (next == mounts.end() || !IsWithin(next->first, folder)) {
    folders.push_back(folder);
    return;
  }
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    if (!mounts.contains(entry.path()) && !entry.is_symlink(ignored) && entry.is_directory(ignored))
      CollectCoverable(entry.path(), mounts, folders);
  }
}

}  // namespace

Descriptor NewUserNamespaceIfNeeded() {
  const uid_t user = geteuid();
  const gid_t group = getegid();
  Named made = InChild([&] {
    Named results;
    if (unshare(CLONE_NEWNS) == 0) return results;
    Require(unshare(CLONE_NEWUSER), "cannot make a user namespace");
    WriteFile("/proc/self/setgroups", "deny");
    WriteFile("/proc/self/uid_map", fmt::format("{0} {0} 1", user));
    WriteFile("/proc/self/gid_map", fmt::format("{0} {0} 1", group));
    results[""] = Open("/proc/self/ns/user");
    return results;
  });
  return std::move(made[""]);
}

std::vector<Path> CoverableFolders(const std::vector<Path>& first) {
  const std::map<Path, bool> mounts = Mounts();
  std::vector<Path> folders;
  for (const auto& [mount, is_writable] : mounts) {
    if (is_writable) CollectCoverable(mount, mounts, folders);
  }
  std::stable_partition(folders.begin(), folders.end(), [&](const Path& folder) {
    return std::any_of(first.begin(), first.end(),
                       [&](const Path& path) { return IsWithin(path, folder); });
  });
  folders.resize(std::min(folders.size(), kMostLayers));
  return folders;
}

Overlay::Overlay(const OverlayPlan& plan, int user_namespace, const Path& store) : store_(store) {
  for (auto& [folder, file] : InChild([&] { return Mount(plan, user_namespace, store_.path()); })) {
    if (folder.empty()) {
      namespace_ = std::move(file);
    } else {
      std::string state = StateOf(file);
      layers_.push_back({folder, std::move(file), std::move(state)});
    }
  }
}

std::vector<Path> Overlay::Written() const {
  std::vector<Path> folders;
  for (const Layer& layer : layers_) {
    if (StateOf(layer.copy, layer.first_state.size()) != layer.first_state)
      folders.push_back(layer.folder);
  }
  return folders;
}

}  // namespace heddle
