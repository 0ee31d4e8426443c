#pragma once

#include <functional>
#include <future>
#include <thread>

namespace heddle::comm {

// A call into MPI or NCCL that may never return. It runs on a thread of its own, so that the
// caller can keep a deadline and walk away. `work` must own all that it touches.
class DetachedThread {
 public:
  explicit DetachedThread(std::function<void()> work) {
    std::packaged_task<void()> task(std::move(work));
    result_ = task.get_future();
    std::thread(std::move(task)).detach();
  }

  bool IsDone() const {
    return result_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  }

  // Throws what the work threw.
  void Finish() { result_.get(); }

 private:
  std::future<void> result_;
};

}  // namespace heddle::comm
