#pragma once

#include "heddle/core/channel.h"
#include "heddle/core/files.h"

namespace heddle {

// Where other processes of the same user and host can open a Channel to this one.
class Listener {
 public:
  Listener();

  std::string address() const { return folder_ / "socket"; }

  // Returns at once; the other end need not have called Accept yet.
  static Channel Connect(const std::string& address);
  Channel Accept() const;

 private:
  ScratchFolder folder_;
  Descriptor socket_;
};

}  // namespace heddle
