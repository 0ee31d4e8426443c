#include "heddle/core/thread_pool.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#include "heddle/core/machine.h"
#include "heddle/core/sizes.h"

namespace heddle {
namespace {

class Pool {
 public:
  // Never destroyed: streams may still be running when static destructors do.
  static Pool& Get() {
    static Pool& pool = *new Pool;
    return pool;
  }

  void Post(std::function<void()> task) {
    {
      const std::lock_guard lock(mutex_);
      tasks_.push_back(std::move(task));
    }
    has_task_.notify_one();
  }

 private:
  Pool() {
    for (int i = 0; i < PoolThreads(); ++i) std::thread([this] { Work(); }).detach();
  }

  [[noreturn]] void Work() {
    while (true) {
      std::unique_lock lock(mutex_);
      has_task_.wait(lock, [&] { return !tasks_.empty(); });
      const std::function<void()> task = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      task();
    }
  }

  std::mutex mutex_;
  std::condition_variable has_task_;
  std::deque<std::function<void()>> tasks_;
};

// One ParallelFor. A helper that starts late finds no piece left, and never touches `body`.
struct Loop {
  const std::function<void(int64_t, int64_t)>* body = nullptr;
  int64_t count = 0;
  int64_t piece = 0;
  std::atomic<int64_t> next = 0;

  std::mutex mutex;
  std::condition_variable all_done;
  int64_t done = 0;
  std::exception_ptr error;

  void Help() {
    for (int64_t begin = 0; (begin = next.fetch_add(piece)) < count;) {
      const int64_t end = std::min(count, begin + piece);
      try {
        (*body)(begin, end);
      } catch (...) {
        const std::lock_guard lock(mutex);
        if (!error) error = std::current_exception();
      }
      const std::lock_guard lock(mutex);
      done += end - begin;
      if (done == count) all_done.notify_one();
    }
  }
};

}  // namespace

int PoolThreads() {
  static const int kThreads = UsableCores();
  return kThreads;
}

void PostToPool(std::function<void()> task) { Pool::Get().Post(std::move(task)); }

void ParallelFor(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body) {
  if (count <= 0) return;
  // Several pieces a thread even out unequal work, such as causal attention.
  const int64_t piece = std::max(grain, CeilDiv(count, int64_t{8} * PoolThreads()));
  const int64_t helpers = std::min<int64_t>(PoolThreads(), CeilDiv(count, piece)) - 1;
  if (helpers == 0) {
    body(0, count);
    return;
  }
  const auto loop = std::make_shared<Loop>();
  loop->body = &body;
  loop->count = count;
  loop->piece = piece;
  for (int64_t i = 0; i < helpers; ++i) PostToPool([loop] { loop->Help(); });
  loop->Help();
  std::unique_lock lock(loop->mutex);
  loop->all_done.wait(lock, [&] { return loop->done == count; });
  if (loop->error) std::rethrow_exception(std::exchange(loop->error, nullptr));
}

}  // namespace heddle
