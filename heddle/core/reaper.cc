#include "heddle/core/reaper.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <vector>

#include "heddle/core/files.h"

namespace heddle {
namespace {

constexpr int kMostSweeps = 100;
constexpr int kMicrosecondsBetweenSweeps = 10000;

std::vector<int> NumbersIn(const Path& folder) {
  std::vector<int> numbers;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename();
    if (name.find_first_not_of("0123456789") == std::string::npos)
      numbers.push_back(std::stoi(name));
  }
  return numbers;
}

bool EndMarked(const std::string& mark) {
  bool found = false;
  for (const pid_t pid : NumbersIn("/proc")) {
    std::ifstream environment("/proc/" + std::to_string(pid) + "/environ");
    for (std::string entry; std::getline(environment, entry, '\0');)
      if (entry == mark && kill(pid, SIGKILL) == 0) found = true;
  }
  return found;
}

[[noreturn]] void Watch(int lifeline, const std::string& mark, const Path& folder) {
  // What ends heddle by its group or by its name must spare this process.
  setsid();
  prctl(PR_SET_NAME, "reaper");
  for (const int descriptor : NumbersIn("/proc/self/fd")) {
    if (descriptor != lifeline) close(descriptor);
  }
  for (char byte = 0; read(lifeline, &byte, 1) < 0 && errno == EINTR;) {
  }
  // A process may start another while the list is read.
  for (int sweep = 0; sweep < kMostSweeps && EndMarked(mark); ++sweep)
    usleep(kMicrosecondsBetweenSweeps);
  RemoveTree(folder);
  _exit(0);
}

}  // namespace

Reaper::Reaper(const std::string& mark, const Path& folder) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) ThrowErrno("cannot make a pipe");
  const Descriptor far_end(ends[0]);
  lifeline_ = Descriptor(ends[1]);
  pid_ = fork();
  if (pid_ < 0) ThrowErrno("cannot start a process");
  if (pid_ == 0) Watch(far_end.get(), mark, folder);
}

Reaper::~Reaper() {
  lifeline_.Close();
  while (waitpid(pid_, nullptr, 0) < 0 && errno == EINTR) {
  }
}

}  // namespace heddle
