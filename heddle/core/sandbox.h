#pragma once

namespace heddle {

// What a new process enters, so that it cannot change the user's files. It holds descriptors that
// a Confinement owns; -1 means none.
struct Sandbox {
  int user_namespace = -1;
  int mount_namespace = -1;
  int landlock_ruleset = -1;
  // For a fork server, whose children each enter another mount namespace.
  bool may_switch_mounts = false;

  // It does not allocate, so a child may call it between vfork and exec. It may move the process
  // to the root folder. Returns false, with errno set, if it fails.
  bool Enter() const noexcept;
};

}  // namespace heddle
