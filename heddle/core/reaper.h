#pragma once

#include <sys/types.h>

#include <string>

#include "heddle/core/descriptor.h"
#include "heddle/core/path.h"

namespace heddle {

// A process that cleans up when this object is destroyed, and also when this process is killed. It
// ends every process of the user's that has `mark`, a NAME=VALUE, in its environment, and removes
// `folder`. That reaches children which have left their process group, as torchrun's do.
class Reaper {
 public:
  Reaper(const std::string& mark, const Path& folder);
  Reaper(const Reaper&) = delete;
  Reaper& operator=(const Reaper&) = delete;
  ~Reaper();

 private:
  Descriptor lifeline_;
  pid_t pid_;
};

}  // namespace heddle
