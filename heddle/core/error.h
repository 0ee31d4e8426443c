// Public.
#pragma once

#include <stdexcept>

namespace heddle {

// The base of everything that heddle throws.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The request cannot be served as written. Nothing was changed.
class UsageError : public Error {
 public:
  using Error::Error;
};

// An allocation exceeds a logical GPU's cap or its device. Existing tensors stay usable.
class OutOfMemoryError : public Error {
 public:
  using Error::Error;
};

// A device is absent or has failed. After a fault in a CUDA kernel the process must restart.
class DeviceError : public Error {
 public:
  using Error::Error;
};

// A wait reached its deadline.
class TimeoutError : public Error {
 public:
  using Error::Error;
};

// Another process died, stalled or made a different call. From then on nothing can cross
// processes, and the program should end.
class PeerError : public Error {
 public:
  using Error::Error;
};

// The user asked the program to stop.
class InterruptedError : public Error {
 public:
  InterruptedError() : Error("interrupted") {}
};

}  // namespace heddle
