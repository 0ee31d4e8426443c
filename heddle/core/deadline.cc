#include "heddle/core/deadline.h"

#include <poll.h>

#include <cerrno>
#include <vector>

#include "heddle/core/descriptor.h"
#include "heddle/core/interrupt.h"

namespace heddle {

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
