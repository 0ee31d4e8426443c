#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace heddle {

constexpr int64_t CeilDiv(int64_t a, int64_t b) { return a / b + (a % b != 0 ? 1 : 0); }
constexpr int64_t RoundUp(int64_t a, int64_t multiple) { return CeilDiv(a, multiple) * multiple; }

// The parsers take the whole of `text`, less surrounding blanks, and throw a UsageError that
// begins with `what`.
int64_t ParseInteger(std::string_view text, std::string_view what);
double ParseNumber(std::string_view text, std::string_view what);

// "4096", "64M", "80G", "1.5GiB", "80GB". Every unit is a power of 1024, as GPU memory is sold.
int64_t ParseBytes(std::string_view text, std::string_view what);

// "512 B", "1.5 GiB".
std::string FormatBytes(int64_t bytes);

}  // namespace heddle
