#pragma once

#include <optional>

#include "heddle/core/channel.h"
#include "heddle/job/activity.h"

namespace heddle::launch {

inline constexpr int kNoRank = -1;

// The launcher's side of a process that sends it messages.
struct Connection {
  int rank = kNoRank;
  std::optional<Channel> channel;          // Until the process closes it.
  std::optional<job::Activity> exception;  // That ended its script.
};

}  // namespace heddle::launch
