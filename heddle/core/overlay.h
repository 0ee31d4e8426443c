#pragma once

// A view of the machine's files in which writes succeed, and go to a copy that is thrown away.

#include <string>
#include <vector>

#include "heddle/core/descriptor.h"
#include "heddle/core/files.h"

namespace heddle {

// A user namespace in which this user may mount, and keeps their own id. It is not open if the
// process may mount anyway, as root may. Throws Error if the system forbids it.
Descriptor NewUserNamespaceIfNeeded();

// The largest folders that an overlay can cover. Without privileges, it cannot cover one that has
// a mount below it. Those that hold one of `first` come first, since their number is limited.
std::vector<Path> CoverableFolders(const std::vector<Path>& first);

struct OverlayPlan {
  std::vector<Path> covered;   // Writes below these go to the copy.
  std::vector<Path> writable;  // Writes below these are real. All else is read-only.
  // In a user namespace the kernel does not copy what belongs to another user or group, so these
  // paths and the folders above them are put into the copy beforehand.
  std::vector<Path> mirrored;
};

// A mount namespace that follows a plan. A folder whose file system takes no overlay stays
// read-only.
class Overlay {
 public:
  // The copy lies in `store`. Throws Error.
  Overlay(const OverlayPlan& plan, int user_namespace, const Path& store);

  int mount_namespace() const { return namespace_.get(); }

  // The covered folders below which something has been written.
  std::vector<Path> Written() const;

 private:
  struct Layer {
    Path folder;
    Descriptor copy;
    std::string first_state;
  };

  ScratchFolder store_;
  Descriptor namespace_;
  std::vector<Layer> layers_;
};

inline constexpr const char* kSharedMemoryFolder = "/dev/shm";

}  // namespace heddle
