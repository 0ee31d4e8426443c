#include "heddle/core/interrupt.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include <atomic>
#include <csignal>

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

}  // namespace

void CatchInterrupts() {
  wake_descriptor = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    // nohup must keep its meaning.
    if (std::signal(signal, OnInterrupt) == SIG_IGN && signal == SIGHUP) {
      std::signal(signal, SIG_IGN);
    }
  }
}

int InterruptSignal() { return caught_signal; }

void ThrowIfInterrupted() {
  if (caught_signal != 0) throw InterruptedError();
}

int InterruptDescriptor() { return wake_descriptor; }

void DieOfInterrupt() {
  std::signal(caught_signal, SIG_DFL);
  std::raise(caught_signal);
  _exit(128 + caught_signal);
}

}  // namespace heddle
