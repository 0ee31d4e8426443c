#include "heddle/core/deadline.h"

#include <poll.h>

#include <cerrno>
#include <cstdlib>
#include <thread>
#include <vector>

#include "heddle/core/descriptor.h"
#include "heddle/core/error.h"
#include "heddle/core/interrupt.h"
#include "heddle/core/sizes.h"

namespace heddle {

double DefaultTimeout() {
  const char* text = std::getenv("HEDDLE_TIMEOUT");
  if (text == nullptr || *text == 0) return 120;
  const double seconds = ParseNumber(text, "HEDDLE_TIMEOUT");
  if (!(seconds > 0)) throw UsageError("HEDDLE_TIMEOUT must be a positive number of seconds");
  return seconds;
}

bool PollUntil(const std::function<bool()>& holds, Deadline deadline) {
  const double start = Now();
  while (!holds()) {
    ThrowIfInterrupted();
    if (deadline.expired()) return false;
    // A sleep adds at most a twentieth to the wait.
    const double waited = Now() - start;
    if (waited < 2e-3) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::chrono::duration<double>(std::min(waited / 20, 2e-3)));
    }
  }
  return true;
}

int WaitReadable(std::initializer_list<int> descriptors, Deadline deadline) {
  std::vector<pollfd> polled;
  for (const int descriptor : descriptors) polled.push_back({descriptor, POLLIN, 0});
  polled.push_back({InterruptDescriptor(), POLLIN, 0});
  do {
    const auto milliseconds =
        static_cast<int>(std::ceil(std::min(deadline.seconds_left(), 1e3) * 1e3));
    if (poll(polled.data(), polled.size(), milliseconds) < 0 && errno != EINTR) ThrowErrno("poll");
    ThrowIfInterrupted();
    for (size_t i = 0; i < descriptors.size(); ++i) {
      if (polled[i].revents != 0) return static_cast<int>(i);
    }
  } while (!deadline.expired());
  return -1;
}

}  // namespace heddle
