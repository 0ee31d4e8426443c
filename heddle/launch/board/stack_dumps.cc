#include "heddle/launch/board/stack_dumps.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <thread>
#include <tuple>

#include "heddle/core/deadline.h"
#include "heddle/core/error.h"
#include "heddle/core/files.h"
#include "heddle/pyhost/user_frame.h"

namespace heddle::launch {
namespace {

// The signal's handler runs at once, unless the process is stopped.
constexpr double kSecondsToAnswer = 0.5;
// faulthandler writes a word at a time, and does not mark the end.
constexpr std::chrono::milliseconds kTimeToFinishWriting{50};

std::string ReadIfPresent(const std::string& file) {
  try {
    return ReadFile(file);
  } catch (const Error&) {
    return {};
  }
}

bool IsUsers(const pyhost::Frame& frame) {
  return pyhost::OriginOf(frame.file) == pyhost::Origin::kUser;
}

}  // namespace

int StackSignal() { return SIGRTMIN + 5; }

pyhost::Stack ReadStackDump(const std::string& file) {
  const std::vector<pyhost::Stack> threads = pyhost::ParseThreadDump(ReadIfPresent(file));
  // The main thread comes last.
  for (auto thread = threads.rbegin(); thread != threads.rend(); ++thread) {
    if (std::ranges::any_of(*thread, IsUsers)) return *thread;
  }
  return threads.empty() ? pyhost::Stack() : threads.back();
}

std::optional<pyhost::Stack> RequestStackDump(int pid, const std::string& file) {
  std::ignore = truncate(file.c_str(), 0);
  kill(pid, StackSignal());
  if (!PollUntil([&] { return !ReadIfPresent(file).empty(); }, Deadline::After(kSecondsToAnswer)))
    return std::nullopt;
  std::this_thread::sleep_for(kTimeToFinishWriting);
  return ReadStackDump(file);
}

}  // namespace heddle::launch
