#include "heddle/core/machine.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <fstream>

#include "heddle/core/deadline.h"
#include "heddle/core/files.h"
#include "heddle/core/sizes.h"
#include "heddle/core/text.h"

namespace heddle {
namespace {

// What follows `prefix` on the first line that starts with it.
std::string LineAfter(const char* file, std::string_view prefix) {
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(prefix)) return line.substr(prefix.size());
  }
  return {};
}

}  // namespace

int UsableCores() {
  if (const char* threads = std::getenv("HEDDLE_THREADS")) {
    return static_cast<int>(std::clamp<int64_t>(ParseInteger(threads, "HEDDLE_THREADS"), 1, 1024));
  }
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof(cores), &cores) == 0) return CPU_COUNT(&cores);
  return static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
}

double MeasureSlowdown() {
  const auto seconds_computed = [] {
    timespec time{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
  };
  // Long enough that the scheduler's favour for a thread that has just woken does not count.
  constexpr double kSeconds = 0.2;
  const double start = Now();
  const double end = seconds_computed() + kSeconds;
  while (seconds_computed() < end) continue;
  return (Now() - start) / kSeconds;
}

int64_t UsableMemory() {
  int64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  // Slurm and Docker may put the limit on any ancestor of the group.
  for (Path group = LineAfter("/proc/self/cgroup", "0::/");; group = group.parent_path()) {
    int64_t limit = 0;
    if (std::ifstream("/sys/fs/cgroup" / group / "memory.max") >> limit) {
      bytes = std::min(bytes, limit);
    }
    if (group.empty()) return bytes;
  }
}

std::vector<int> WithDescendants(int pid) {
  std::vector<int> family{pid};
  for (size_t next = 0; next < family.size(); ++next) {
    std::error_code error;
    const Path threads = "/proc/" + std::to_string(family[next]) + "/task";
    for (std::filesystem::directory_iterator thread(threads, error), end; thread != end;
         thread.increment(error)) {
      std::ifstream children(thread->path() / "children");
      for (int child = 0; children >> child;) family.push_back(child);
    }
  }
  return family;
}

int64_t ResidentMemory(int pid) {
  int64_t bytes = 0;
  for (const int member : WithDescendants(pid)) {
    int64_t pages[3] = {};  // Mapped, resident, shared.
    std::ifstream("/proc/" + std::to_string(member) + "/statm") >> pages[0] >> pages[1] >> pages[2];
    bytes += (pages[1] - pages[2]) * sysconf(_SC_PAGESIZE);
  }
  return bytes;
}

bool IsAlive(int pid) {
  const std::string file = "/proc/" + std::to_string(pid) + "/status";
  const std::string state = LineAfter(file.c_str(), "State:\t");
  return !state.empty() && state[0] != 'Z' && state[0] != 'X';
}

std::string HostName() {
  char name[256] = {};
  gethostname(name, sizeof(name) - 1);
  return name;
}

std::string BootId() {
  const std::string id = LineAfter("/proc/sys/kernel/random/boot_id", "");
  return id.empty() ? HostName() : id;
}

std::string ProcessorName() {
  const std::string name = LineAfter("/proc/cpuinfo", "model name\t:");
  return name.empty() ? "CPU" : std::string(Trim(name));
}

}  // namespace heddle
