#pragma once

#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

#include "heddle/core/deadline.h"

namespace heddle::cli {

// Ends the program with a message and status 1 if it is stuck in a call that has no deadline.
class Watchdog {
 public:
  explicit Watchdog(double seconds) : seconds_(seconds), thread_([this] { Watch(); }) {}
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog();

  // The next of these two calls must come in time.
  void Expect(const std::string& phase, double extra_seconds);
  void Rest();

 private:
  void Watch();

  double seconds_;
  std::mutex mutex_;
  std::condition_variable closing_;
  bool closed_ = false;
  std::string phase_;
  Deadline deadline_ = Deadline::Never();
  std::thread thread_;
};

}  // namespace heddle::cli
