#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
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

// Waits until one of `descriptors` can be read or is closed, and returns its position; -1 at the
// deadline. Negative descriptors are ignored. Throws InterruptedError.
int WaitReadable(std::initializer_list<int> descriptors, Deadline deadline);

}  // namespace heddle
