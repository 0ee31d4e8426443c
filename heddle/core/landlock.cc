#include "heddle/core/landlock.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>

namespace heddle {
namespace {

// The kernel's interface is spelt out here, because the headers of supported systems predate it.
constexpr int kCreateRuleset = 444;
constexpr int kAddRule = 445;
constexpr int kRestrictSelf = 446;
constexpr int kAskForVersion = 1;
constexpr int kPathBeneath = 1;
constexpr uint64_t kWriteFile = 1 << 1;
constexpr uint64_t kRemoveOrMake = 0x1ff << 4;
constexpr uint64_t kRefer = 1 << 13;
constexpr uint64_t kTruncate = 1 << 14;
constexpr int kVersionWithRefer = 2;
constexpr int kVersionWithTruncate = 3;

struct [[gnu::packed]] PathBeneath {
  uint64_t allowed;
  int32_t descriptor;
};

int64_t Version() { return syscall(kCreateRuleset, nullptr, 0, kAskForVersion); }

// Before Linux 6.2, Landlock lets truncate() empty any file. ftruncate() needs a writable one.
bool ForbidTruncate() {
  sock_filter filter[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                          BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_truncate, 0, 1),
                          BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EACCES),
                          BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  const sock_fprog program{std::size(filter), filter};
  return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

}  // namespace

Descriptor NewLandlockRuleset(const std::vector<Path>& writable) {
  const int64_t version = Version();
  if (version < 0) ThrowErrno("Landlock is not available");
  const uint64_t on_files = kWriteFile | (version >= kVersionWithTruncate ? kTruncate : 0);
  const uint64_t all = on_files | kRemoveOrMake | (version >= kVersionWithRefer ? kRefer : 0);
  Descriptor ruleset(static_cast<int>(syscall(kCreateRuleset, &all, sizeof(all), 0)));
  if (!ruleset.is_open()) ThrowErrno("cannot make a Landlock ruleset");
  const auto allow = [&](const Path& path, uint64_t rights) {
    const Descriptor place(open(path.c_str(), O_PATH | O_CLOEXEC));
    const PathBeneath rule{rights, place.get()};
    if (place.is_open() && syscall(kAddRule, ruleset.get(), kPathBeneath, &rule, 0) != 0)
      ThrowErrno("Landlock cannot allow " + path.string());
  };
  for (const Path& path : writable) allow(path, is_directory(path) ? all : on_files);
  allow("/dev/shm", all);
  allow("/dev", on_files);
  allow("/proc", on_files);  // CUDA does not start unless it can name its threads.
  return ruleset;
}

bool EnterLandlock(int ruleset) noexcept {
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && syscall(kRestrictSelf, ruleset, 0) == 0 &&
         (Version() >= kVersionWithTruncate || ForbidTruncate());
}

}  // namespace heddle
