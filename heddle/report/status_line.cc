#include "heddle/report/status_line.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <tuple>
#include <utility>

#include "heddle/core/deadline.h"
#include "heddle/core/text.h"
#include "heddle/report/style.h"

namespace heddle {

StatusLine::StatusLine(int descriptor, Verbosity verbosity)
    : descriptor_(descriptor),
      verbosity_(verbosity),
      terminal_(IsCapableTerminal(descriptor)),
      last_status_(Now()) {}

void StatusLine::Status(std::string_view line) {
  const double pause = !terminal_ ? 10 : drawn_ ? 0.05 : 0;
  if (verbosity_ == Verbosity::kQuiet || Now() - last_status_ < pause) return;
  last_status_ = Now();
  if (!terminal_) {
    Write(OneLine(line) + "\n");
    return;
  }
  winsize window{};
  const bool known = ioctl(descriptor_, TIOCGWINSZ, &window) == 0 && window.ws_col > 0;
  Write("\r" + OneLine(line.substr(0, known ? window.ws_col - 1 : 79)) + "\x1b[K");
  drawn_ = true;
}

void StatusLine::Notice(std::string_view line) {
  if (verbosity_ == Verbosity::kQuiet) return;
  Clear();
  Write(Printable(line) + "\n");
}

void StatusLine::Detail(std::string_view line) {
  if (verbosity_ == Verbosity::kVerbose) Notice(line);
}

void StatusLine::Clear() {
  if (std::exchange(drawn_, false)) Write("\r\x1b[K");
}

// Losing a line of progress is no reason to stop the work.
void StatusLine::Write(std::string_view text) const {
  std::ignore = write(descriptor_, text.data(), text.size());
}

}  // namespace heddle
