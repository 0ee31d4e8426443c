#include "heddle/comm/board/stacks.h"

#include <fmt/format.h>
#include <unistd.h>

#include <csignal>
#include <thread>
#include <tuple>
#include <utility>

#include "heddle/core/deadline.h"
#include "heddle/core/error.h"
#include "heddle/core/files.h"
#include "heddle/core/text.h"

namespace heddle::comm {
namespace {

constexpr size_t kMostFrames = 16;

bool IsHeddles(std::string_view file) {
  return file.starts_with('<') || Contains(file, "/heddle/_");
}

bool IsUsers(std::string_view file) {
  return !IsHeddles(file) && !Contains(file, "-packages/") && !Contains(file, "/lib/python3") &&
         !Contains(file, "/lib64/python3");
}

// Frames read:   File "train.py", line 7 in step
Stack ParseThread(const std::vector<std::string_view>& lines) {
  constexpr std::string_view kStart = "  File \"";
  constexpr std::string_view kMiddle = "\", line ";
  const std::string here = std::filesystem::current_path().string() + "/";
  Stack stack;
  size_t frames = 0;
  for (std::string_view line : lines) {
    const size_t middle = line.rfind(kMiddle);
    if (!line.starts_with(kStart) || middle == std::string_view::npos) continue;
    std::string_view file = line.substr(kStart.size(), middle - kStart.size());
    const std::string_view rest = line.substr(middle + kMiddle.size());
    if (IsHeddles(file)) continue;
    const bool is_users = IsUsers(file);
    if (file.starts_with(here)) file.remove_prefix(here.size());
    if (stack.site.empty() && is_users)
      stack.site = fmt::format("{}:{}", file, Split(rest, " ")[0]);
    ++frames;
    if (frames <= (is_users ? 4 : 1) * kMostFrames)
      stack.text += fmt::format("\n    {}:{}", file, rest);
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
  const std::string dump = ReadIfPresent(file) + "\n\n";
  Stack chosen;
  std::vector<std::string_view> thread;
  for (const std::string_view line : Split(dump, "\n")) {
    if (!line.empty()) {
      thread.push_back(line);
      continue;
    }
    // The main thread comes last.
    Stack stack = ParseThread(std::exchange(thread, {}));
    if (!stack.site.empty() || (chosen.site.empty() && !stack.text.empty()))
      chosen = std::move(stack);
  }
  return chosen;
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
