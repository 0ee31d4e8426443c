#pragma once

#include <initializer_list>

namespace heddle {

// For programs, never for libraries. From now on SIGINT, SIGTERM and SIGHUP make every wait throw
// InterruptedError, so that destructors end children and remove scratch files. A program that is
// busy computing, and so has not exited a second later, dies of the signal.
void CatchInterrupts();

// The signal that was caught, or 0.
int InterruptSignal();

void ThrowIfInterrupted();

// Becomes readable on an interrupt, for poll(). -1 before CatchInterrupts.
int InterruptDescriptor();

// Ends the program by the signal that was caught, which tells a calling shell to stop too.
[[noreturn]] void DieOfInterrupt();
[[noreturn]] void DieOf(int signal);

// For a program that passes signals on. From now on each of these only becomes a byte on the
// descriptor that is returned.
int DivertSignals(std::initializer_list<int> signals);

}  // namespace heddle
