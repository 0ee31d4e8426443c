#include "heddle/core/sizes.h"

#include <fmt/format.h>

#include <charconv>
#include <cmath>

#include "heddle/core/error.h"
#include "heddle/core/text.h"

namespace heddle {
namespace {

constexpr std::string_view kUnits = "KMGTPE";

template <typename T>
T Parse(std::string_view text, std::string_view what, std::string_view expected) {
  text = Trim(text);
  T value{};
  const char* const end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(end - text.size(), end, value);
  if (error == std::errc::result_out_of_range) {
    throw UsageError(fmt::format("{}: {} overflows 64 bits", what, text));
  }
  if (error != std::errc() || stop != end || !std::isfinite(static_cast<double>(value))) {
    throw UsageError(fmt::format("{}: '{}' is not {}", what, text, expected));
  }
  return value;
}

}  // namespace

int64_t ParseInteger(std::string_view text, std::string_view what) {
  return Parse<int64_t>(text, what, "a whole number");
}

double ParseNumber(std::string_view text, std::string_view what) {
  return Parse<double>(text, what, "a number");
}

int64_t ParseBytes(std::string_view text, std::string_view what) {
  const std::string lower = Lower(Trim(text));
  std::string_view number = lower;
  if (number.ends_with('b')) number.remove_suffix(number.ends_with("ib") ? 2 : 1);
  const size_t unit = number.empty() ? std::string::npos : Lower(kUnits).find(number.back());
  if (unit != std::string::npos) number.remove_suffix(1);
  double bytes = -1;
  try {
    bytes = std::ldexp(ParseNumber(number, what), 10 * static_cast<int>(unit + 1));
  } catch (const UsageError&) {
    bytes = -1;  // The message below shows the whole text, with its unit.
  }
  if (bytes < 0) {
    throw UsageError(fmt::format("{}: '{}' is not a size such as 512M or 80G", what, text));
  }
  if (bytes >= 0x1p63) throw UsageError(fmt::format("{}: {} overflows 64 bits", what, text));
  return static_cast<int64_t>(bytes);
}

std::string FormatBytes(int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  double value = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; value >= 1024; ++unit) value /= 1024;
  return fmt::format("{:.{}f} {}iB", value, value == std::floor(value) ? 0 : 1, kUnits[unit]);
}

}  // namespace heddle
