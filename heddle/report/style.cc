#include "heddle/report/style.h"

#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

namespace heddle {
namespace {

std::string_view Environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace

bool IsCapableTerminal(int descriptor) {
  return isatty(descriptor) != 0 && Environment("TERM") != "dumb";
}

Style Style::For(int descriptor) {
  const std::string_view force = Environment("CLICOLOR_FORCE");
  const bool forced = !force.empty() && force != "0";
  return Style(Environment("NO_COLOR").empty() && (forced || IsCapableTerminal(descriptor)));
}

std::string Style::Swatch(int64_t index, std::string_view text) const {
  constexpr std::array kPastels{117, 216, 151, 183, 229, 210, 123, 180, 147, 192, 218, 250};
  return Paint(fmt::format("38;5;16;48;5;{}", kPastels[index % kPastels.size()]), text);
}

std::string Style::Paint(std::string_view code, std::string_view text) const {
  return colour_ ? fmt::format("\x1b[{}m{}\x1b[0m", code, text) : std::string(text);
}

}  // namespace heddle
