// Public.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "heddle/core/error.h"
#include "heddle/device/logical_gpu.h"

namespace heddle {

// A task never ran, because one that it depended on failed.
class CancelledError : public Error {
 public:
  using Error::Error;
};

// A piece of submitted work. Copies of this handle refer to the same task.
class Task {
 public:
  // Whether it has failed, or its body has returned and what that enqueued has ended.
  bool IsDone() const;

  // Blocks until then, and throws what the task threw, or CancelledError. After `seconds`, by
  // default $HEDDLE_TIMEOUT or 120, it throws TimeoutError, and the task goes on.
  void Wait(std::optional<double> seconds = {}) const;

  struct State;  // Internal.

 protected:
  // The same for the body alone.
  void WaitForBody() const;

 private:
  friend class TaskGraph;
  explicit Task(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

// A task whose body returns a value.
template <typename T>
class Future : public Task {
 public:
  const T& Get(std::optional<double> seconds = {}) const {
    Wait(seconds);
    return **value_;
  }

  // Does not wait for the work that the body enqueued. That suits a task which depends on this one:
  // its stream does the waiting.
  const T& Enqueued() const {
    WaitForBody();
    return **value_;
  }

 private:
  friend class TaskGraph;
  Future(const Task& task, std::shared_ptr<std::optional<T>> value)
      : Task(task), value_(std::move(value)) {}

  std::shared_ptr<std::optional<T>> value_;
};

// Runs tasks on logical GPUs. A task's body is a host function that enqueues work on its GPU.
//
// The body runs on a thread of the graph's, once the bodies of the tasks `after` have returned. Its
// GPU's stream first waits for their work, by events, so no thread waits for a device. A GPU runs
// one body at a time, the earliest submitted of those that are ready; different GPUs overlap.
// A body must not make a collective that crosses processes.
class TaskGraph {
 public:
  TaskGraph();
  TaskGraph(const TaskGraph&) = delete;
  TaskGraph& operator=(const TaskGraph&) = delete;
  // Lets the remaining bodies run; if an exception is passing, only those that have started.
  ~TaskGraph();

  // Returns a Future of what `body` returns, or a Task if that is nothing. Thread-safe.
  template <typename Body>
  auto Submit(const LogicalGpu& gpu, std::string name, Body body,
              const std::vector<Task>& after = {}) {
    using Result = std::decay_t<std::invoke_result_t<Body&>>;
    if constexpr (std::is_void_v<Result>) {
      return Add(gpu, std::move(name), std::move(body), after);
    } else {
      const auto value = std::make_shared<std::optional<Result>>();
      auto keep = [value, run = std::move(body)]() mutable { value->emplace(run()); };
      return Future<Result>(Add(gpu, std::move(name), std::move(keep), after), value);
    }
  }

  // Waits for every task since the last call, and throws the failure of the earliest that failed.
  void Wait(std::optional<double> seconds = {});

  class Scheduler;  // Internal.

 private:
  Task Add(const LogicalGpu& gpu, std::string name, std::function<void()> body,
           const std::vector<Task>& after);

  std::shared_ptr<Scheduler> scheduler_;
};

}  // namespace heddle
