#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "heddle/core/deadline.h"
#include "heddle/core/descriptor.h"
#include "heddle/core/files.h"
#include "heddle/core/sandbox.h"

namespace heddle {

struct Command {
  std::vector<std::string> argv;
  Path folder;                                     // Empty: the caller's.
  std::map<std::string, std::string> environment;  // Added to the caller's.
  int channel = -1;                                // Becomes the child's descriptor 3.
  Sandbox sandbox;
  // Its group notices by itself that this process has died, and must be left to clean up.
  bool group_watches_parent = false;
};

// How a process ended.
struct ExitStatus {
  int code = 0;
  int signal = 0;
  bool timed_out = false;

  static ExitStatus FromWaitStatus(int status);
  bool ok() const { return *this == ExitStatus{}; }
  bool operator==(const ExitStatus&) const = default;

  // "exited with status 3", "was killed by SIGSEGV (Segmentation fault)", "timed out".
  std::string Describe() const;
};

// Collects what a pipe delivers. Of a flood it keeps the first and the last MiB.
class OutputPipe {
 public:
  OutputPipe();

  // The end for the child. Close it once the child holds a copy.
  Descriptor& write_end() { return write_end_; }
  // -1 after the last writer has gone.
  int read_end() const { return read_end_.get(); }

  // Reads what is waiting, without blocking.
  void Drain();
  // Returns what was collected since the last call.
  std::string Take();
  int64_t total_bytes() const { return total_bytes_; }

 private:
  Descriptor read_end_;
  Descriptor write_end_;
  std::string text_;
  int64_t total_bytes_ = 0;
};

// A running program in a process group of its own, with no standard input, and with standard
// output and error joined in one pipe. The whole group ends with the object.
class Child {
 public:
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  virtual ~Child() = default;

  enum class Wake : uint8_t { kExited, kReadable, kDeadline };

  // Collects output until the child exits, `descriptor` can be read or the deadline passes.
  virtual Wake Await(Deadline deadline, int descriptor = -1) = 0;

  // Waits until the deadline for the child to exit, and then ends its group.
  ExitStatus Finish(Deadline deadline);

  pid_t pid() const { return pid_; }
  OutputPipe& output() { return output_; }

 protected:
  Child() = default;
  // Ends the group and sets `status_`, unless that is set already.
  virtual void Stop() noexcept = 0;
  // The child, its group, and those of its descendants that have left the group.
  void Kill() const noexcept;

  pid_t pid_ = -1;
  OutputPipe output_;
  std::optional<ExitStatus> status_;
};

// A Child of this process. It also ends if the thread that started it dies, and its group ends
// if this process is killed.
class Process final : public Child {
 public:
  // Throws UsageError if the program is missing or cannot be started.
  explicit Process(const Command& command);
  ~Process() override { Stop(); }

  Wake Await(Deadline deadline, int descriptor = -1) override;

 private:
  bool HasExited() const;
  void Stop() noexcept override;

  Descriptor parent_death_pipe_[2];
  Descriptor exit_notice_;  // A pidfd, on kernels that have them.
};

struct CommandResult {
  ExitStatus status;
  std::string output;
};

CommandResult RunCommand(const Command& command, Deadline deadline);

}  // namespace heddle
