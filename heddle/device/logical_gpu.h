// Public.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "heddle/device/device.h"

namespace heddle {

struct MemoryUse {
  int64_t used = 0;
  int64_t peak = 0;
  std::optional<int64_t> cap;
};

// A stream and a memory region of its own on a physical device, which may carry any number of
// them. Copies of this handle refer to the same logical GPU.
class LogicalGpu {
 public:
  // `rank` names it in errors; without one it goes by its device's name.
  explicit LogicalGpu(Device& device, std::optional<int> rank = {},
                      std::optional<int64_t> memory_cap = {});

  // Runs on a stream that is given, such as one from Device::AdoptStream.
  LogicalGpu(std::unique_ptr<Stream> stream, Device& device);

  // The caller's own thread and memory: work on it is done when the call returns, so the host can
  // read its tensors at any time.
  static const LogicalGpu& Host();

  Device& device() const;
  Stream& stream() const;
  MemoryUse memory() const;
  std::optional<int> rank() const;
  // Whether another process holds it. Here its tensors then have shapes but no elements, and work
  // on them is skipped.
  bool is_remote() const { return device().info().process.has_value(); }
  // "rank 3 on cuda:0".
  std::string name() const;

  // The buffer goes back, in stream order, with the last copy of the pointer. Work on other
  // streams that touches it must be ordered with this one; see EnqueueJointly.
  // Throws OutOfMemoryError, which names the rank.
  std::shared_ptr<std::byte> Allocate(int64_t bytes) const;

  bool operator==(const LogicalGpu&) const = default;

 private:
  struct State;

  std::shared_ptr<State> state_;
};

}  // namespace heddle
