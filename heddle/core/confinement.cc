#include "heddle/core/confinement.h"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "heddle/core/error.h"
#include "heddle/core/landlock.h"
#include "heddle/core/text.h"

namespace heddle {
namespace {

namespace fs = std::filesystem;

constexpr const char* kMark = "HEDDLE_SCRATCH";

struct Cache {
  const char* variable;
  Path usual;  // Empty if it follows TMPDIR.
};

std::vector<Cache> CompilerCaches(const Path& home) {
  const Path shared = PathFromEnvironment("XDG_CACHE_HOME").value_or(home / ".cache");
  return {
      {"CCACHE_DIR", shared / "ccache"},
      {"CUDA_CACHE_PATH", home / ".nv/ComputeCache"},
      {"CUPY_CACHE_DIR", home / ".cupy/kernel_cache"},
      {"HEDDLE_CACHE", shared / "heddle"},
      {"NUMBA_CACHE_DIR", {}},
      {"PYTORCH_KERNEL_CACHE_PATH", shared / "torch/kernels"},
      {"SCCACHE_DIR", shared / "sccache"},
      {"TILELANG_CACHE_DIR", home / ".tilelang/cache"},
      {"TORCHINDUCTOR_CACHE_DIR", {}},
      {"TORCH_EXTENSIONS_DIR", shared / "torch_extensions"},
      {"TRITON_CACHE_DIR", PathFromEnvironment("TRITON_HOME").value_or(home) / ".triton/cache"}};
}

// A variable such as TRITON_CACHE_DIR=/scratch/me may name a folder that holds the user's data too.
bool LooksLikeCache(const Path& folder) {
  std::error_code ignored;
  const Path name = folder.has_filename() ? folder : folder.parent_path();
  const auto says_so = [&](const char* word) {
    return Contains(Lower(name.filename().string()), word);
  };
  const auto words = {"cache", "extensions", "inductor", "triton"};
  return fs::is_directory(folder, ignored) &&
         (fs::is_empty(folder, ignored) || Contains(name.parent_path().string(), "/.cache") ||
          std::any_of(words.begin(), words.end(), says_so));
}

Path Home() { return RealPath(PathFromEnvironment("HOME").value_or("/nonexistent")); }

}  // namespace

Confinement::Confinement(const ConfinementOptions& options, const Path& project, int lanes)
    : reaper_(fmt::format("{}={}", kMark, root_.path().string()), root_.path()),
      project_(RealPath(project)),
      scratch_(root_ / "scratch"),
      environment_{{kMark, root_.path()}, {"TMPDIR", scratch_ / "tmp"}},
      plan_{.writable = {scratch_}},
      lanes_(lanes) {
  fs::create_directories(scratch_ / "tmp");
  for (const Path& path : options.writable) {
    if (!fs::exists(path))
      throw UsageError(fmt::format("--writable {}: no such file or folder", path.string()));
    plan_.writable.push_back(RealPath(path));
  }
  if (options.unconfined) return;
  AllowCaches();
  ChooseMechanism();
}

// A cache that exists stays in use, since filling it again may take minutes. One that does not
// exist is kept in the scratch folder, and so is one whose folder holds more than a cache.
void Confinement::AllowCaches() {
  std::error_code ignored;
  for (const Cache& cache : CompilerCaches(Home())) {
    const Path named = PathFromEnvironment(cache.variable).value_or(cache.usual);
    if (named.empty()) continue;
    const Path folder = RealPath(named);
    const bool is_usual = named == cache.usual && fs::is_directory(named, ignored) &&
                          LooksLikeCache(named.parent_path());
    const bool is_cache_alone = (is_usual || LooksLikeCache(named)) &&
                                !IsWithin(project_, folder) && !IsWithin(Home(), folder) &&
                                !IsWithin(root_.path(), folder);
    if (is_cache_alone) plan_.writable.push_back(folder);
    const Path own = scratch_ / "caches" / cache.variable;
    if (!is_cache_alone) fs::create_directories(own);
    environment_[cache.variable] = is_cache_alone ? folder : own;
  }
}

void Confinement::ChooseMechanism() {
  std::string why_no_overlay;
  try {
    user_namespace_ = NewUserNamespaceIfNeeded();
    plan_.mirrored = {project_, Home()};
    plan_.covered = CoverableFolders({project_, Home(), root_.path(), kSharedMemoryFolder});
    mechanism_ = Mechanism::kOverlay;
    Reset(0);
    return;
  } catch (const Error& error) {
    why_no_overlay = error.what();
  }
  try {
    ruleset_ = NewLandlockRuleset(plan_.writable);
  } catch (const Error& error) {
    throw UsageError(fmt::format(
        "this system offers no way to keep mutated code from changing your files ({}; {}). Allow "
        "user namespaces or Landlock, or pass --unconfined where nothing of value can be lost.",
        why_no_overlay, error.what()));
  }
  mechanism_ = Mechanism::kLandlock;
  notice_ = fmt::format(
      "Writes outside the scratch folder will fail, and not go to a copy: Landlock confines the "
      "candidates, since the overlay failed ({}).",
      why_no_overlay);
}

std::string_view Confinement::name() const {
  if (mechanism_ == Mechanism::kNone) return "none";
  return mechanism_ == Mechanism::kOverlay ? "overlay" : "landlock";
}

void Confinement::Reset(int lane) {
  std::error_code ignored;
  fs::create_directory(scratch_ / "tmp", ignored);
  auto& [overlay, next] = lanes_.at(lane);
  if (mechanism_ != Mechanism::kOverlay || (overlay && overlay->Written().empty())) return;
  const auto make = [this, plan = plan_](std::unique_ptr<Overlay> used) {
    used.reset();
    return std::make_unique<Overlay>(plan, user_namespace_.get(), root_.path());
  };
  std::unique_ptr<Overlay> used = std::exchange(overlay, next.valid() ? next.get() : make(nullptr));
  if (used) next = std::async(std::launch::async, make, std::move(used));
}

Sandbox Confinement::SandboxOf(int lane) const {
  if (mechanism_ != Mechanism::kOverlay) return {.landlock_ruleset = ruleset_.get()};
  if (!lanes_.at(lane).overlay) throw Error("a lane is used before its Reset");
  return {.user_namespace = user_namespace_.get(),
          .mount_namespace = lanes_[lane].overlay->mount_namespace()};
}

Command Confinement::Confine(Command command, int lane) const {
  command.environment.insert(environment_.begin(), environment_.end());
  command.sandbox = SandboxOf(lane);
  if (command.folder.empty()) command.folder = fs::current_path();
  return command;
}

void Confinement::NoteWrites() {
  if (!lanes_[0].overlay) return;
  for (const Path& folder : lanes_[0].overlay->Written()) written_.insert(folder);
}

void Confinement::RestrictToNotedWrites() {
  if (mechanism_ != Mechanism::kOverlay) return;
  std::erase_if(plan_.covered, [&](const Path& folder) {
    return folder != kSharedMemoryFolder && !written_.contains(folder);
  });
  for (Lane& lane : lanes_) lane = {};
}

std::optional<std::string> Confinement::FindDenial(std::string_view output) const {
  if (mechanism_ == Mechanism::kNone) return std::nullopt;
  // An overlay cannot rename a folder that existed before, nor copy another owner's.
  std::vector<int> errors{EROFS, EXDEV, EOVERFLOW};
  if (mechanism_ == Mechanism::kLandlock) errors = {EACCES, EXDEV};
  const std::vector<std::string_view> lines = Split(output, "\n");
  for (auto line = lines.rbegin(); line != lines.rend(); ++line) {
    if (std::any_of(errors.begin(), errors.end(),
                    [&](int error) { return Contains(*line, std::strerror(error)); }))
      return std::string(Trim(*line));
  }
  return std::nullopt;
}

bool Confinement::AllowDeniedWrite(std::string_view denial) {
  if (!Contains(denial, std::strerror(EOVERFLOW))) return false;
  const size_t known = plan_.mirrored.size();
  for (const std::string_view word : Split(denial, "'\":")) {
    Path path = RealPath(project_ / Trim(word));
    std::error_code ignored;
    while (!fs::exists(path, ignored) && path.has_relative_path()) path = path.parent_path();
    if (std::find(plan_.mirrored.begin(), plan_.mirrored.end(), path) == plan_.mirrored.end())
      plan_.mirrored.push_back(path);
  }
  for (Lane& lane : lanes_) lane = {};
  return plan_.mirrored.size() > known;
}

}  // namespace heddle
