#include "heddle/device/tasks.h"

#include <fmt/format.h>

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "heddle/core/deadline.h"
#include "heddle/device/timeline.h"

namespace heddle {

using StatePtr = std::shared_ptr<Task::State>;

// The scheduler's mutex guards what changes.
struct Task::State {
  std::shared_ptr<TaskGraph::Scheduler> scheduler;
  LogicalGpu gpu;
  std::string name;
  std::function<void()> body;
  int64_t number = 0;

  int bodies_awaited = 0;
  std::vector<EventPtr> events_awaited;
  std::vector<StatePtr> dependents;

  bool started = false;
  bool settled = false;  // The body has returned or thrown, or never will run.
  std::exception_ptr error;
  std::string cause;  // Of `error`: which task failed first, and how.
  EventPtr done;

  std::string Describe() const { return fmt::format("task '{}' of {}", name, gpu.name()); }
};

class TaskGraph::Scheduler {
 public:
  void Add(const StatePtr& task, const std::vector<StatePtr>& after) {
    const std::lock_guard lock(mutex_);
    task->number = submitted_++;
    unreported_.push_back(task);
    ++unsettled_;
    task->bodies_awaited = static_cast<int>(after.size()) + 1;
    for (const StatePtr& earlier : after) {
      if (!earlier->settled) {
        earlier->dependents.push_back(task);
      } else if (Release(*earlier, task)) {
        Settle(task);
      }
    }
    if (--task->bodies_awaited == 0 && !task->settled) MakeReady(task);
  }

  bool IsDone(const Task::State& task) {
    const std::lock_guard lock(mutex_);
    return task.done ? task.done->IsDone() : task.settled;
  }

  EventPtr AwaitBody(const Task::State& task, Deadline deadline) {
    std::unique_lock lock(mutex_);
    const std::chrono::duration<double> patience(std::min(deadline.seconds_left(), 1e8));
    if (!settled_.wait_for(lock, patience, [&] { return task.settled; })) {
      throw TimeoutError(task.Describe() + (task.started ? " has not returned in time"
                                                         : " has not been able to start in time"));
    }
    if (task.error) std::rethrow_exception(task.error);
    return task.done;
  }

  StatePtr OldestUnreported() {
    const std::lock_guard lock(mutex_);
    return unreported_.empty() ? nullptr : unreported_.front();
  }

  void MarkReported(const StatePtr& task) {
    const std::lock_guard lock(mutex_);
    if (!unreported_.empty() && unreported_.front() == task) unreported_.pop_front();
  }

  void Close(bool abandon) {
    std::unique_lock lock(mutex_);
    abandoned_ = abandon;
    settled_.wait(lock, [&] { return unsettled_ == 0; });
    closed_ = true;
    unreported_.clear();
    lock.unlock();
    has_work_.notify_all();
    for (std::thread& thread : threads_) thread.join();
  }

 private:
  // Bodies may block, so they get threads of their own and not the pool's.
  static constexpr size_t kMostThreads = 64;

  struct Lane {
    std::map<int64_t, StatePtr> ready;
    bool claimed = false;  // It is in `runnable_`, or a thread runs one of its tasks.
  };

  // Tells `task` that `earlier` has settled. Returns whether that cancels it.
  bool Release(const Task::State& earlier, const StatePtr& task) {
    if (task->error) return false;
    if (earlier.error) {
      task->cause = earlier.cause;
      task->error = std::make_exception_ptr(
          CancelledError(task->Describe() + " was cancelled, because " + task->cause));
      return true;
    }
    task->events_awaited.push_back(earlier.done);
    if (--task->bodies_awaited == 0) MakeReady(task);
    return false;
  }

  void Settle(const StatePtr& first) {
    // A list and no recursion, since a chain of cancelled tasks may be very long.
    for (std::vector<StatePtr> tasks{first}; !tasks.empty();) {
      const StatePtr task = std::move(tasks.back());
      tasks.pop_back();
      task->settled = true;
      task->body = nullptr;
      --unsettled_;
      for (const StatePtr& dependent : std::exchange(task->dependents, {})) {
        if (Release(*task, dependent)) tasks.push_back(dependent);
      }
    }
    settled_.notify_all();
  }

  void MakeReady(const StatePtr& task) {
    Lane& lane = lanes_[&task->gpu.stream()];
    lane.ready[task->number] = task;
    if (std::exchange(lane.claimed, true)) return;
    runnable_.push_back(&lane);
    if (runnable_.size() > idle_ && threads_.size() < kMostThreads) {
      threads_.emplace_back([this] { Work(); });
      ++idle_;
    }
    has_work_.notify_one();
  }

  void Work() {
    std::unique_lock lock(mutex_);
    while (true) {
      has_work_.wait(lock, [&] { return closed_ || !runnable_.empty(); });
      if (runnable_.empty()) return;
      Lane& lane = *runnable_.front();
      runnable_.pop_front();
      --idle_;
      while (!lane.ready.empty()) Run(lane.ready.extract(lane.ready.begin()).mapped(), lock);
      lane.claimed = false;
      ++idle_;
    }
  }

  void Run(const StatePtr& task, std::unique_lock<std::mutex>& lock) {
    task->started = true;
    const bool abandoned = abandoned_;
    EventPtr done;
    std::exception_ptr error;
    std::string reason = "it threw something other than an exception";
    lock.unlock();
    try {
      if (abandoned) throw CancelledError(task->Describe() + " was dropped with its graph");
      Stream& stream = task->gpu.stream();
      for (const EventPtr& event : std::exchange(task->events_awaited, {})) stream.Wait(event);
      const timeline::Interval interval({&task->gpu, 1}, "task", task->name);
      std::exchange(task->body, nullptr)();
      done = stream.Record();
    } catch (const std::exception& thrown) {
      error = std::current_exception();
      reason = thrown.what();
    } catch (...) {
      error = std::current_exception();
    }
    lock.lock();
    if (error) task->cause = task->Describe() + " failed: " + reason;
    task->done = std::move(done);
    task->error = std::move(error);
    Settle(task);
  }

  std::mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable settled_;
  std::map<Stream*, Lane> lanes_;
  std::deque<Lane*> runnable_;
  std::deque<StatePtr> unreported_;
  std::vector<std::thread> threads_;
  size_t idle_ = 0;
  int64_t submitted_ = 0;
  int64_t unsettled_ = 0;
  bool abandoned_ = false;
  bool closed_ = false;
};

bool Task::IsDone() const { return state_->scheduler->IsDone(*state_); }

void Task::WaitForBody() const {
  state_->scheduler->AwaitBody(*state_, Deadline::After(DefaultTimeout()));
}

void Task::Wait(std::optional<double> seconds) const {
  const Deadline deadline = Deadline::After(seconds.value_or(DefaultTimeout()));
  const EventPtr done = state_->scheduler->AwaitBody(*state_, deadline);
  if (!PollUntil([&] { return done->IsDone(); }, deadline))
    throw TimeoutError("the work of " + state_->Describe() + " has not ended in time");
  done->Synchronize();
}

TaskGraph::TaskGraph() : scheduler_(std::make_shared<Scheduler>()) {}

TaskGraph::~TaskGraph() { scheduler_->Close(/*abandon=*/std::uncaught_exceptions() > 0); }

Task TaskGraph::Add(const LogicalGpu& gpu, std::string name, std::function<void()> body,
                    const std::vector<Task>& after) {
  const auto task =
      std::make_shared<Task::State>(Task::State{scheduler_, gpu, std::move(name), std::move(body)});
  std::vector<StatePtr> earlier;
  for (const Task& other : after) {
    if (other.state_->scheduler != scheduler_) {
      throw UsageError(fmt::format("Submit: {} depends on {}, which belongs to another graph",
                                   task->Describe(), other.state_->Describe()));
    }
    earlier.push_back(other.state_);
  }
  scheduler_->Add(task, earlier);
  return Task(task);
}

void TaskGraph::Wait(std::optional<double> seconds) {
  const Deadline deadline = Deadline::After(seconds.value_or(DefaultTimeout()));
  std::exception_ptr first;
  // Bodies may submit more.
  while (const StatePtr task = scheduler_->OldestUnreported()) {
    try {
      Task(task).Wait(deadline.seconds_left());
    } catch (...) {
      if (!Task(task).IsDone()) throw;
      if (!first) first = std::current_exception();
    }
    scheduler_->MarkReported(task);
  }
  if (first) std::rethrow_exception(first);
}

}  // namespace heddle
