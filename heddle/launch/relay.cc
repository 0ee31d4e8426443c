#include "heddle/launch/relay.h"

#include <unistd.h>

#include <tuple>

namespace heddle::launch {

void Relay::Pump(bool at_end) {
  constexpr size_t kLongestLine = 1 << 20;
  unfinished_ += pipe_.Take();
  if (!unfinished_.empty() && unfinished_.back() != '\n' &&
      (at_end || unfinished_.size() > kLongestLine)) {
    unfinished_ += '\n';
  }
  std::string lines;
  size_t start = 0;
  // A progress bar ends its lines with a carriage return alone.
  for (size_t end = 0; (end = unfinished_.find_first_of("\r\n", start)) != std::string::npos;
       start = end + 1) {
    if (unfinished_.compare(end, 2, "\r\n") == 0) ++end;
    lines.append(label_).append(unfinished_, start, end + 1 - start);
  }
  unfinished_.erase(0, start);
  // A reader that has gone is no reason to end the job.
  if (!lines.empty()) std::ignore = Descriptor(dup(destination_)).WriteAll(lines);
}

}  // namespace heddle::launch
