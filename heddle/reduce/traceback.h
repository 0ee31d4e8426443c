#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace heddle::reduce {

// One exception as Python prints it.
struct Traceback {
  struct Frame {
    std::string file;  // Without its folder.
    size_t line = 0;
    std::string function;
  };

  std::vector<Frame> frames;  // Outermost first.
  std::string type;
  std::string text;  // "Type: message", which may have several lines.
};

// A program's output, taken apart. The source lines that tracebacks quote are in neither part.
struct ParsedOutput {
  explicit ParsedOutput(std::string_view output);

  std::vector<Traceback> tracebacks;  // In the order printed, so a chain's causes come first.
  std::string plain;
};

}  // namespace heddle::reduce
