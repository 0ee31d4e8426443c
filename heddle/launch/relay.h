#pragma once

#include <string>

#include "heddle/core/process.h"

namespace heddle::launch {

// Passes a rank's output on, a whole line at a time, each after a label.
class Relay {
 public:
  Relay(std::string label, int destination) : label_(std::move(label)), destination_(destination) {}

  OutputPipe& pipe() { return pipe_; }

  // Never waits for the rank. With `at_end`, an unfinished line goes too.
  void Pump(bool at_end);

 private:
  std::string label_;
  int destination_;
  OutputPipe pipe_;
  std::string unfinished_;
};

}  // namespace heddle::launch
