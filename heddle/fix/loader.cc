#include "heddle/fix/loader.h"

#include <atomic>

#include "heddle/core/interrupt.h"
#include "heddle/core/thread_pool.h"

namespace heddle::fix {

void ForEachOnLanes(size_t lanes, size_t count, Deadline deadline,
                    const std::function<void(size_t lane, size_t index)>& body) {
  std::atomic<size_t> next = 0;
  ParallelFor(static_cast<int64_t>(std::min(lanes, count)), 1, [&](int64_t lane, int64_t) {
    for (size_t index = next++; index < count && !deadline.expired(); index = next++) {
      ThrowIfInterrupted();
      body(lane, index);
    }
  });
}

}  // namespace heddle::fix
