#pragma once

// Every rank has Python's faulthandler write its stack to a file, on a crash and on StackSignal.
// That works even while the interpreter is stuck in native code.

#include <string>

namespace heddle::comm {

int StackSignal();

struct Stack {
  std::string site;  // The innermost line that is the user's; empty if there is none.
  std::string text;  // Indented lines, each after a line break, innermost first.
};

// From what a process has left in `file`.
Stack ReadStack(const std::string& file);

// Asks a live process. One that does not answer in a moment gets a remark for its text.
Stack AskForStack(int pid, const std::string& file);

}  // namespace heddle::comm
