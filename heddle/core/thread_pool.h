#pragma once

#include <cstdint>
#include <functional>

namespace heddle {

// The process has one pool, with a thread for each usable core. It starts on first use, and its
// threads sleep when idle.
int PoolThreads();

// Runs `task` on the pool some time later. It must not throw, nor wait for another task.
void PostToPool(std::function<void()> task);

// Calls `body(begin, end)` on pieces of [0, count), none shorter than `grain` but the last, and
// returns when all are done. The caller works too, so pool tasks may call this. Rethrows the first
// exception.
void ParallelFor(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body);

}  // namespace heddle
