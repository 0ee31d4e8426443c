#include "heddle/reduce/traceback.h"

#include <charconv>

#include "heddle/core/text.h"

namespace heddle::reduce {
namespace {

constexpr std::string_view kFile = "  File \"";
constexpr std::string_view kLine = "\", line ";

Traceback::Frame ReadFrame(std::string_view line) {
  const size_t path_end = line.rfind(kLine);
  const std::string_view path = line.substr(kFile.size(), path_end - kFile.size());
  Traceback::Frame frame{.file = std::string(path.substr(path.rfind('/') + 1))};
  const char* const end = line.data() + line.size();
  const char* rest = std::from_chars(line.data() + path_end + kLine.size(), end, frame.line).ptr;
  frame.function.assign(rest, end);
  return frame;
}

}  // namespace

ParsedOutput::ParsedOutput(std::string_view output) {
  enum class State : uint8_t { kPlain, kFrames, kMessage } state = State::kPlain;
  for (std::string_view line : Split(output, "\n")) {
    // torch.distributed labels each line of a traceback with its rank.
    if (line.starts_with("[rank") && Contains(line, "]: "))
      line.remove_prefix(line.find("]: ") + 3);
    if (line.starts_with(kFile) && line.rfind(kLine) != std::string_view::npos &&
        line.rfind(kLine) >= kFile.size()) {
      if (state != State::kFrames) tracebacks.emplace_back();
      tracebacks.back().frames.push_back(ReadFrame(line));
      state = State::kFrames;
    } else if (line.starts_with("Traceback (most recent") ||
               line.starts_with("During handling of the above") ||
               line.starts_with("The above exception was")) {
      state = State::kPlain;
    } else if (state == State::kPlain) {
      plain.append(line) += '\n';
    } else if (state == State::kMessage || (!line.empty() && line[0] != ' ')) {
      if (state == State::kFrames) tracebacks.back().type = line.substr(0, line.find(':'));
      tracebacks.back().text.append(line) += '\n';
      state = State::kMessage;
    }
  }
}

}  // namespace heddle::reduce
