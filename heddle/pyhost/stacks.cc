#include "heddle/pyhost/stacks.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "heddle/core/text.h"

namespace heddle::pyhost {
namespace {

// A traceback has   File "train.py", line 7, in step   and faulthandler omits the second comma.
std::optional<Frame> ParseFrame(std::string_view line) {
  constexpr std::string_view kBeforeFile = "  File \"";
  constexpr std::string_view kBeforeLine = "\", line ";
  constexpr std::string_view kBeforeFunction = " in ";
  if (!line.starts_with(kBeforeFile)) return std::nullopt;
  line.remove_prefix(kBeforeFile.size());
  const size_t file_end = line.rfind(kBeforeLine);
  if (file_end == std::string_view::npos) return std::nullopt;

  Frame frame{.file = std::string(line.substr(0, file_end))};
  line.remove_prefix(file_end + kBeforeLine.size());
  std::from_chars(line.data(), line.data() + line.size(), frame.line);
  if (const size_t at = line.find(kBeforeFunction); at != std::string_view::npos)
    frame.function = line.substr(at + kBeforeFunction.size());
  return frame;
}

// torch.distributed labels each line of a traceback with its rank, as in "[rank3]: ".
std::string_view WithoutRankLabel(std::string_view line) {
  constexpr std::string_view kLabelEnd = "]: ";
  const size_t end = line.starts_with("[rank") ? line.find(kLabelEnd) : std::string_view::npos;
  return end == std::string_view::npos ? line : line.substr(end + kLabelEnd.size());
}

bool IsTracebackHeading(std::string_view line) {
  return line.starts_with("Traceback (most recent") ||
         line.starts_with("During handling of the above") ||
         line.starts_with("The above exception was");
}

}  // namespace

ParsedOutput ParseTracebacks(std::string_view output) {
  enum class State : uint8_t { kPlain, kFrames, kMessage };
  State state = State::kPlain;
  ParsedOutput parsed;
  for (const std::string_view labelled : Split(output, "\n")) {
    const std::string_view line = WithoutRankLabel(labelled);
    if (std::optional<Frame> frame = ParseFrame(line)) {
      if (state != State::kFrames) parsed.tracebacks.emplace_back();
      parsed.tracebacks.back().frames.push_back(std::move(*frame));
      state = State::kFrames;
    } else if (IsTracebackHeading(line)) {
      state = State::kPlain;
    } else if (state == State::kPlain) {
      parsed.plain.append(line) += '\n';
    } else if (state == State::kMessage || (!line.empty() && line[0] != ' ')) {
      Traceback& traceback = parsed.tracebacks.back();
      if (state == State::kFrames) traceback.type = line.substr(0, line.find(':'));
      traceback.text.append(line) += '\n';
      state = State::kMessage;
    }
  }
  return parsed;
}

std::vector<Stack> ParseThreadDump(std::string_view dump) {
  std::vector<Stack> threads;
  bool starts_a_thread = true;
  for (const std::string_view line : Split(dump, "\n")) {
    if (line.empty()) {
      starts_a_thread = true;
    } else if (std::optional<Frame> frame = ParseFrame(line)) {
      if (starts_a_thread) threads.emplace_back();
      starts_a_thread = false;
      threads.back().push_back(std::move(*frame));
    }
  }
  for (Stack& stack : threads) std::reverse(stack.begin(), stack.end());
  return threads;
}

}  // namespace heddle::pyhost
