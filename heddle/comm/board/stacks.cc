#include "heddle/comm/board/stacks.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <thread>
#include <tuple>

#include "heddle/core/deadline.h"
#include "heddle/core/error.h"
#include "heddle/core/files.h"
#include "heddle/pyhost/user_frame.h"

namespace heddle::comm {
namespace {

constexpr size_t kMostLibraryFrames = 16;
constexpr size_t kMostFrames = 64;

bool IsUsers(const pyhost::Frame& frame) {
  return pyhost::OriginOf(frame.file) == pyhost::Origin::kUser;
}

Stack Describe(const pyhost::Stack& frames) {
  const std::string here = std::filesystem::current_path().string() + "/";
  const auto site_of = [&](const pyhost::Frame& frame) {
    const size_t skipped = frame.file.starts_with(here) ? here.size() : 0;
    return fmt::format("{}:{}", frame.file.substr(skipped), frame.line);
  };
  Stack stack;
  if (const pyhost::Frame* frame = pyhost::FindUserFrame(frames)) stack.site = site_of(*frame);
  size_t depth = 0;
  for (auto frame = frames.rbegin(); frame != frames.rend(); ++frame) {
    if (pyhost::IsInternal(frame->file)) continue;
    ++depth;
    if (depth <= (IsUsers(*frame) ? kMostFrames : kMostLibraryFrames))
      stack.text += fmt::format("\n    {} in {}", site_of(*frame), frame->function);
  }
  return stack;
}

std::string ReadIfPresent(const std::string& file) {
  try {
    return ReadFile(file);
  } catch (const Error&) {
    return {};
  }
}

}  // namespace

int StackSignal() { return SIGRTMIN + 5; }

Stack ReadStack(const std::string& file) {
  const std::vector<pyhost::Stack> threads = pyhost::ParseThreadDump(ReadIfPresent(file));
  // The main thread comes last.
  for (auto thread = threads.rbegin(); thread != threads.rend(); ++thread) {
    if (std::ranges::any_of(*thread, IsUsers)) return Describe(*thread);
  }
  return threads.empty() ? Stack{} : Describe(threads.back());
}

Stack AskForStack(int pid, const std::string& file) {
  if (pid <= 0 || file.empty()) return {.text = "\n    (it has not joined the job yet)"};
  std::ignore = truncate(file.c_str(), 0);
  kill(pid, StackSignal());
  if (!PollUntil([&] { return !ReadIfPresent(file).empty(); }, Deadline::After(0.5)))
    return {.text = "\n    (it does not answer; it may be stopped)"};
  std::this_thread::sleep_for(std::chrono::milliseconds(50));  // It writes a word at a time.
  return ReadStack(file);
}

}  // namespace heddle::comm
