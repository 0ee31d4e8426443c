#include "heddle/core/sandbox.h"

#include <linux/capability.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "heddle/core/landlock.h"

namespace heddle {
namespace {

// A process has every capability in a user namespace that it enters, and exec takes away all but
// the ambient ones. setns needs these two.
bool KeepRightToSwitchMounts() {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3]{};
  if (syscall(SYS_capget, &header, sets) != 0) return false;
  sets[0].inheritable = CAP_TO_MASK(CAP_SYS_ADMIN) | CAP_TO_MASK(CAP_SYS_CHROOT);
  return syscall(SYS_capset, &header, sets) == 0 &&
         prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_SYS_ADMIN, 0, 0) == 0 &&
         prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_SYS_CHROOT, 0, 0) == 0;
}

}  // namespace

bool Sandbox::Enter() const noexcept {
  if (user_namespace >= 0 && setns(user_namespace, CLONE_NEWUSER) != 0) return false;
  if (user_namespace >= 0 && may_switch_mounts && !KeepRightToSwitchMounts()) return false;
  if (mount_namespace >= 0 && setns(mount_namespace, CLONE_NEWNS) != 0) return false;
  return landlock_ruleset < 0 || EnterLandlock(landlock_ruleset);
}

}  // namespace heddle
