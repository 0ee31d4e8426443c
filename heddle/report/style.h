// Public.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace heddle {

// Colours text for a terminal, or leaves it plain.
class Style {
 public:
  explicit Style(bool colour = false) : colour_(colour) {}

  // Colour if `descriptor` is a capable terminal. Honours NO_COLOR and CLICOLOR_FORCE.
  static Style For(int descriptor);

  // Internal, as is all that follows.
  std::string Bold(std::string_view text) const { return Paint("1", text); }
  std::string Faint(std::string_view text) const { return Paint("2", text); }
  std::string Good(std::string_view text) const { return Paint("1;32", text); }
  std::string Warning(std::string_view text) const { return Paint("33", text); }
  std::string Bad(std::string_view text) const { return Paint("1;31", text); }

  // On the `index`th of a dozen backgrounds that are easy to tell apart.
  std::string Swatch(int64_t index, std::string_view text) const;

 private:
  std::string Paint(std::string_view code, std::string_view text) const;

  bool colour_;
};

bool IsCapableTerminal(int descriptor);

}  // namespace heddle
