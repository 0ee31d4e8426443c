#include "heddle/cli/watchdog.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cstdlib>

#include "heddle/cli/command.h"
#include "heddle/core/machine.h"

namespace heddle::cli {

Watchdog::~Watchdog() {
  {
    const std::lock_guard lock(mutex_);
    closed_ = true;
  }
  closing_.notify_one();
  thread_.join();
}

void Watchdog::Expect(const std::string& phase, double extra_seconds) {
  const std::lock_guard lock(mutex_);
  phase_ = phase;
  deadline_ = Deadline::After(seconds_ + extra_seconds);
}

void Watchdog::Rest() {
  const std::lock_guard lock(mutex_);
  deadline_ = Deadline::Never();
}

void Watchdog::Watch() {
  std::unique_lock lock(mutex_);
  while (!closing_.wait_for(lock, std::chrono::milliseconds(200), [&] { return closed_; })) {
    if (!deadline_.expired()) continue;
    fmt::print(stderr, "heddle: pid {} on {} hung in {}\n", getpid(), HostName(), phase_);
    std::_Exit(kFaultFound);
  }
}

}  // namespace heddle::cli
