#include "heddle/core/process.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>

#include "heddle/core/error.h"
#include "heddle/core/files.h"
#include "heddle/core/machine.h"

namespace heddle {
namespace {

constexpr size_t kKeptAtEachEnd = 1 << 20;

// Everything that the child needs, prepared beforehand: it may not allocate.
struct Launch {
  const char* program;
  char* const* argv;
  char* const* environment;
  const char* folder;
  int input;
  int output;
  int channel;
  pid_t parent;
  const Sandbox* sandbox;
  volatile int error = 0;
};

[[noreturn]] void BecomeChild(Launch& launch) {
  setpgid(0, 0);
  if (!launch.sandbox->Enter()) {
    launch.error = errno;
    _exit(127);
  }
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  dup2(launch.input, STDIN_FILENO);
  dup2(launch.output, STDOUT_FILENO);
  dup2(launch.output, STDERR_FILENO);
  if (launch.channel >= 0) fcntl(dup2(launch.channel, 3), F_SETFD, 0);
  if (getppid() == launch.parent && (*launch.folder == '\0' || chdir(launch.folder) == 0)) {
    execve(launch.program, launch.argv, launch.environment);
  }
  launch.error = errno;
  _exit(127);
}

// vfork, because fork copies page tables, which takes long once CUDA has mapped its memory, and
// posix_spawn cannot ask for a signal on the parent's death.
[[gnu::noinline]] pid_t Start(Launch& launch) {
  const pid_t pid = vfork();  // NOLINT(bugprone-unsafe-functions)
  if (pid == 0) BecomeChild(launch);
  return pid;
}

// Has the kernel end `group` when this process dies, however it dies. When one end of a pipe is
// closed, the owner of the other is sent a signal; both are armed, since either may close first.
void KillGroupWhenParentDies(pid_t group, Descriptor (&death_pipe)[2]) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return;
  for (const int side : {0, 1}) {
    death_pipe[side] = Descriptor(ends[side]);
    fcntl(ends[side], F_SETOWN, -group);
    fcntl(ends[side], F_SETSIG, SIGKILL);
    fcntl(ends[side], F_SETFL, O_ASYNC);
  }
}

std::vector<std::string> EnvironmentWith(const std::map<std::string, std::string>& added) {
  std::vector<std::string> entries;
  for (char* const* entry = environ; *entry != nullptr; ++entry) {
    if (!added.contains(std::string(*entry, std::strcspn(*entry, "="))))
      entries.emplace_back(*entry);
  }
  for (const auto& [name, value] : added) entries.push_back(name + "=" + value);
  return entries;
}

std::vector<char*> NullTerminated(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

std::string SignalName(int signal) {
  static const std::map<int, std::string_view> kNames = {
      {SIGABRT, "SIGABRT"}, {SIGBUS, "SIGBUS"},   {SIGFPE, "SIGFPE"},   {SIGILL, "SIGILL"},
      {SIGINT, "SIGINT"},   {SIGKILL, "SIGKILL"}, {SIGSEGV, "SIGSEGV"}, {SIGTERM, "SIGTERM"}};
  const auto known = kNames.find(signal);
  return known != kNames.end() ? std::string(known->second) : fmt::format("signal {}", signal);
}

}  // namespace

ExitStatus ExitStatus::FromWaitStatus(int status) {
  if (WIFSIGNALED(status)) return {.signal = WTERMSIG(status)};
  return {.code = WEXITSTATUS(status)};
}

std::string ExitStatus::Describe() const {
  if (timed_out) return "timed out";
  if (signal != 0)
    return fmt::format("was killed by {} ({})", SignalName(signal), strsignal(signal));
  return fmt::format("exited with status {}", code);
}

OutputPipe::OutputPipe() {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) ThrowErrno("cannot make a pipe");
  read_end_ = Descriptor(ends[0]);
  write_end_ = Descriptor(ends[1]);
  fcntl(ends[0], F_SETFL, O_NONBLOCK);
}

void OutputPipe::Drain() {
  char block[1 << 16];
  // Bounded, so that an endless writer cannot keep the caller from its deadline.
  for (int round = 0; round < 32 && read_end_.is_open(); ++round) {
    const ssize_t count = read(read_end_.get(), block, sizeof(block));
    if (count == 0) read_end_.Close();
    if (count <= 0) return;
    total_bytes_ += count;
    text_.append(block, count);
    if (text_.size() > 4 * kKeptAtEachEnd) {
      text_.replace(kKeptAtEachEnd, text_.size() - 2 * kKeptAtEachEnd, "\n[output cut]\n");
    }
  }
}

std::string OutputPipe::Take() {
  Drain();
  return std::exchange(text_, {});
}

Process::Process(const Command& command) {
  const std::optional<Path> program = FindProgram(command.argv.at(0));
  if (!program) {
    throw UsageError(fmt::format("cannot run {}: no such executable file", command.argv[0]));
  }
  std::vector<std::string> argv = command.argv;
  std::vector<std::string> environment = EnvironmentWith(command.environment);
  const std::vector<char*> argv_pointers = NullTerminated(argv);
  const std::vector<char*> environment_pointers = NullTerminated(environment);
  const Descriptor nothing(open("/dev/null", O_RDONLY | O_CLOEXEC));
  Launch launch{program->c_str(),
                argv_pointers.data(),
                environment_pointers.data(),
                command.folder.c_str(),
                nothing.get(),
                output_.write_end().get(),
                command.channel,
                getpid(),
                &command.sandbox};
  pid_ = Start(launch);
  if (pid_ < 0) ThrowErrno("cannot start a process");
  output_.write_end().Close();
  if (launch.error != 0) {
    Stop();
    throw UsageError(fmt::format("cannot run {}: {}", argv[0], std::strerror(launch.error)));
  }
  if (!command.group_watches_parent) KillGroupWhenParentDies(pid_, parent_death_pipe_);
#ifdef SYS_pidfd_open
  exit_notice_ = Descriptor(static_cast<int>(syscall(SYS_pidfd_open, pid_, 0)));
#endif
}

// Leaves the child unreaped, so that its id, which names the group, cannot be reused yet.
bool Process::HasExited() const {
  siginfo_t info{};
  return status_ || waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT) != 0 ||
         info.si_pid != 0;
}

Process::Wake Process::Await(Deadline deadline, int descriptor) {
  while (true) {
    const bool exited = HasExited();
    const double longest = exited ? 0 : exit_notice_.is_open() ? 1 : 0.002;
    const int ready = WaitReadable({descriptor, output_.read_end(), exit_notice_.get()},
                                   Deadline::After(std::min(longest, deadline.seconds_left())));
    output_.Drain();
    if (ready == 0) return Wake::kReadable;
    if (exited) return Wake::kExited;
    if (deadline.expired() && !HasExited()) return Wake::kDeadline;
  }
}

ExitStatus Child::Finish(Deadline deadline) {
  const bool timed_out = Await(deadline) == Wake::kDeadline;
  Stop();
  if (timed_out) status_ = ExitStatus{.timed_out = true};
  return *status_;
}

void Child::Kill() const noexcept {
  const std::vector<int> family = WithDescendants(pid_);
  kill(-pid_, SIGKILL);
  for (const pid_t member : family) kill(member, SIGKILL);
}

void Process::Stop() noexcept {
  if (status_) return;
  Kill();
  int status = 0;
  while (waitpid(pid_, &status, 0) < 0 && errno == EINTR) {
  }
  status_ = ExitStatus::FromWaitStatus(status);
}

CommandResult RunCommand(const Command& command, Deadline deadline) {
  Process process(command);
  const ExitStatus status = process.Finish(deadline);
  return {status, process.output().Take()};
}

}  // namespace heddle
