#include "heddle/core/interrupt.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <tuple>

#include "heddle/core/descriptor.h"
#include "heddle/core/error.h"

namespace heddle {
namespace {

std::atomic<int> caught_signal;
std::atomic<int> wake_descriptor{-1};

void OnAlarm(int /*signal*/) { DieOfInterrupt(); }

void OnInterrupt(int signal) {
  int none = 0;
  if (!caught_signal.compare_exchange_strong(none, signal)) return;
  eventfd_write(wake_descriptor, 1);
  std::signal(SIGALRM, OnAlarm);
  alarm(1);
}

int diversion[2];

void Divert(int signal) {
  const int before = errno;
  const auto byte = static_cast<unsigned char>(signal);
  std::ignore = write(diversion[1], &byte, 1);
  errno = before;
}

void Handle(int signal, void (*handler)(int)) {
  // nohup must keep its meaning.
  if (std::signal(signal, handler) == SIG_IGN && signal == SIGHUP) std::signal(signal, SIG_IGN);
}

}  // namespace

void CatchInterrupts() {
  wake_descriptor = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) Handle(signal, OnInterrupt);
}

int InterruptSignal() { return caught_signal; }

void ThrowIfInterrupted() {
  if (caught_signal != 0) throw InterruptedError();
}

int InterruptDescriptor() { return wake_descriptor; }

void DieOfInterrupt() { DieOf(caught_signal); }

void DieOf(int signal) {
  std::signal(signal, SIG_DFL);
  std::raise(signal);
  _exit(128 + signal);
}

int DivertSignals(std::initializer_list<int> signals) {
  if (pipe2(diversion, O_CLOEXEC | O_NONBLOCK) != 0) ThrowErrno("cannot make a pipe");
  for (const int signal : signals) Handle(signal, Divert);
  std::signal(SIGPIPE, SIG_IGN);
  return diversion[0];
}

}  // namespace heddle
