#include "heddle/device/logical_gpu.h"

#include <fmt/format.h>

#include <algorithm>
#include <mutex>

#include "heddle/core/error.h"
#include "heddle/core/sizes.h"
#include "heddle/device/cpu/cpu_stream.h"

namespace heddle {

struct LogicalGpu::State {
  State(Device& physical, std::unique_ptr<Stream> own_stream)
      : device(physical), stream(std::move(own_stream)) {}

  Device& device;
  std::unique_ptr<Stream> stream;
  std::optional<int> rank;
  std::mutex mutex;
  MemoryUse memory;
};

LogicalGpu::LogicalGpu(Device& device, std::optional<int> rank, std::optional<int64_t> memory_cap)
    : state_(std::make_shared<State>(device, device.NewStream())) {
  state_->rank = rank;
  state_->memory.cap = memory_cap;
}

LogicalGpu::LogicalGpu(std::unique_ptr<Stream> stream, Device& device)
    : state_(std::make_shared<State>(device, std::move(stream))) {}

const LogicalGpu& LogicalGpu::Host() {
  static const LogicalGpu& host = *new LogicalGpu(NewInlineStream(), CpuDevice());
  return host;
}

Device& LogicalGpu::device() const { return state_->device; }

Stream& LogicalGpu::stream() const { return *state_->stream; }

MemoryUse LogicalGpu::memory() const {
  const std::lock_guard lock(state_->mutex);
  return state_->memory;
}

std::optional<int> LogicalGpu::rank() const { return state_->rank; }

std::string LogicalGpu::name() const {
  if (state_->rank) return fmt::format("rank {} on {}", *state_->rank, device().name());
  return *this == Host() ? "the host" : device().name();
}

std::shared_ptr<std::byte> LogicalGpu::Allocate(int64_t bytes) const {
  if (bytes < 0) throw UsageError(fmt::format("cannot allocate {} bytes", bytes));
  if (bytes == 0 || is_remote()) return nullptr;
  std::unique_lock lock(state_->mutex);
  MemoryUse& memory = state_->memory;
  const auto out_of_memory = [&](const std::string& limit) {
    return OutOfMemoryError(
        fmt::format("{} is out of memory: it asked for {} with {} in use, and {}", name(),
                    FormatBytes(bytes), FormatBytes(memory.used), limit));
  };
  if (memory.cap && bytes > *memory.cap - memory.used) {
    throw out_of_memory("its cap is " + FormatBytes(*memory.cap));
  }
  const int64_t physical = device().info().memory_bytes;
  void* data = bytes <= physical ? stream().Allocate(bytes) : nullptr;
  if (data == nullptr) {
    throw out_of_memory(
        fmt::format("not that much is left of the device's {}", FormatBytes(physical)));
  }
  memory.used += bytes;
  memory.peak = std::max(memory.peak, memory.used);
  lock.unlock();

  return {static_cast<std::byte*>(data), [state = state_, bytes](std::byte* buffer) {
            state->stream->Free(buffer, bytes);
            const std::lock_guard counting(state->mutex);
            state->memory.used -= bytes;
          }};
}

}  // namespace heddle
