#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <functional>
#include <initializer_list>
#include <limits>

namespace heddle {

// Seconds on a clock that never goes back.
inline double Now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// The moment at which a wait gives up.
class Deadline {
 public:
  static Deadline After(double seconds) { return Deadline(Now() + seconds); }
  static Deadline Never() { return Deadline(std::numeric_limits<double>::infinity()); }

  double seconds_left() const { return std::max(0.0, end_ - Now()); }
  bool expired() const { return seconds_left() == 0; }

 private:
  explicit Deadline(double end) : end_(end) {}
  double end_;
};

// How long to wait for a peer or a task: $HEDDLE_TIMEOUT seconds, or 120.
double DefaultTimeout();

// For what cannot be slept on. Asks `holds` ever less often, and returns false at the deadline.
// Throws InterruptedError.
bool PollUntil(const std::function<bool()>& holds, Deadline deadline);

// Waits until one of `descriptors` can be read or is closed, and returns its position; -1 at the
// deadline. Negative descriptors are ignored. Throws InterruptedError.
int WaitReadable(std::initializer_list<int> descriptors, Deadline deadline);

}  // namespace heddle
