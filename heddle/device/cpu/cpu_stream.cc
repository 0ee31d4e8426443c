#include "heddle/device/cpu/cpu_stream.h"

#include <condition_variable>
#include <cstring>
#include <deque>
#include <mutex>
#include <utility>
#include <vector>

#include "heddle/core/deadline.h"
#include "heddle/core/thread_pool.h"
#include "heddle/device/cpu/host_memory.h"

namespace heddle {
namespace {

class CpuEvent final : public Event {
 public:
  bool IsDone() const override {
    const std::lock_guard lock(mutex_);
    return done_;
  }

  void Synchronize() const override {
    AwaitTime();
    if (error_) std::rethrow_exception(error_);
  }

  double SecondsSince(const Event& other) const override {
    return AwaitTime() - dynamic_cast<const CpuEvent&>(other).AwaitTime();
  }

  void Complete(std::exception_ptr error) {
    std::unique_lock lock(mutex_);
    done_ = true;
    time_ = Now();
    error_ = std::move(error);
    std::vector<std::function<void()>> sleepers = std::move(sleepers_);
    lock.unlock();
    became_done_.notify_all();
    for (std::function<void()>& resume : sleepers) PostToPool(std::move(resume));
  }

  // Returns false, and drops `resume`, if the event is done already.
  bool ResumeWhenDone(std::function<void()> resume) {
    const std::lock_guard lock(mutex_);
    if (!done_) sleepers_.push_back(std::move(resume));
    return !done_;
  }

 private:
  double AwaitTime() const {
    std::unique_lock lock(mutex_);
    became_done_.wait(lock, [&] { return done_; });
    return time_;
  }

  mutable std::mutex mutex_;
  mutable std::condition_variable became_done_;
  bool done_ = false;
  double time_ = 0;
  std::exception_ptr error_;
  std::vector<std::function<void()>> sleepers_;
};

// The work of a pooled stream, which goes on after the stream itself is destroyed.
class Queue : public std::enable_shared_from_this<Queue> {
 public:
  struct Item {
    std::shared_ptr<CpuEvent> after;
    std::function<void()> work;                            // Skipped after a failure.
    std::function<void(std::exception_ptr&)> bookkeeping;  // Brief, and never skipped.
  };

  void Push(Item item) {
    const std::lock_guard lock(mutex_);
    if (!active_ && !item.work) {
      item.bookkeeping(error_);  // No need to wake a thread for this.
      return;
    }
    items_.push_back(std::move(item));
    if (!std::exchange(active_, true)) PostToPool([self = shared_from_this()] { self->Run(); });
  }

 private:
  void Run() {
    std::unique_lock lock(mutex_);
    while (!items_.empty()) {
      const auto& after = items_.front().after;
      if (after && after->ResumeWhenDone([self = shared_from_this()] { self->Run(); })) return;
      Item item = std::move(items_.front());
      items_.pop_front();
      lock.unlock();
      Perform(std::move(item));
      lock.lock();
    }
    active_ = false;
  }

  void Perform(Item&& moved) {
    const Item item = std::move(moved);
    try {
      if (item.work && !error_) item.work();
    } catch (...) {
      error_ = std::current_exception();
    }
    if (item.bookkeeping) item.bookkeeping(error_);
  }

  std::mutex mutex_;
  std::deque<Item> items_;
  bool active_ = false;       // Running, or asleep on an event.
  std::exception_ptr error_;  // Belongs to the runner while active, otherwise to `mutex_`.
};

class CpuStream : public Stream {
 public:
  void CopyBytes(void* destination, const void* source, int64_t bytes) final {
    EnqueueHost([=] {
      ParallelFor(bytes, 1 << 20, [&](int64_t begin, int64_t end) {
        std::memcpy(static_cast<char*>(destination) + begin,
                    static_cast<const char*>(source) + begin, end - begin);
      });
    });
  }

  void* Allocate(int64_t bytes) final {
    if (void* data = AllocateHostMemory(bytes)) return data;
    Synchronize();  // Frees may be waiting in the queue.
    return AllocateHostMemory(bytes);
  }

  void* NativeHandle() final { return nullptr; }
};

class PooledStream final : public CpuStream {
 public:
  EventPtr Record() override {
    auto event = std::make_shared<CpuEvent>();
    queue_->Push({.bookkeeping = [event](std::exception_ptr& error) { event->Complete(error); }});
    return event;
  }

  EventPtr RecordTimed() override { return Record(); }

  void Wait(const EventPtr& event) override {
    const auto own = std::dynamic_pointer_cast<CpuEvent>(event);
    if (!own) {
      event->Synchronize();
      return;
    }
    // By then the event is done, so this only takes over its failure.
    queue_->Push({.after = own, .work = [own] { own->Synchronize(); }});
  }

  void Synchronize() override {
    const auto event = std::make_shared<CpuEvent>();
    queue_->Push({.bookkeeping = [event](std::exception_ptr& error) {
      event->Complete(std::exchange(error, nullptr));
    }});
    event->Synchronize();
  }

  void EnqueueHost(std::function<void()> task) override { queue_->Push({.work = std::move(task)}); }

  void Free(void* data, int64_t bytes) noexcept override {
    queue_->Push({.bookkeeping = [=](std::exception_ptr&) { FreeHostMemory(data, bytes); }});
  }

 private:
  std::shared_ptr<Queue> queue_ = std::make_shared<Queue>();
};

class InlineStream final : public CpuStream {
 public:
  InlineStream() { done_->Complete(nullptr); }

  EventPtr Record() override { return done_; }
  EventPtr RecordTimed() override {
    auto event = std::make_shared<CpuEvent>();
    event->Complete(nullptr);
    return event;
  }
  void Wait(const EventPtr& event) override { event->Synchronize(); }
  void Synchronize() override {}
  void EnqueueHost(std::function<void()> task) override { task(); }
  void Free(void* data, int64_t bytes) noexcept override { FreeHostMemory(data, bytes); }

 private:
  std::shared_ptr<CpuEvent> done_ = std::make_shared<CpuEvent>();
};

}  // namespace

std::unique_ptr<Stream> NewPooledStream() { return std::make_unique<PooledStream>(); }

std::unique_ptr<Stream> NewInlineStream() { return std::make_unique<InlineStream>(); }

}  // namespace heddle
