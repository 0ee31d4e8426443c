#pragma once

// Text as people save and paste it.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace heddle::fabric {

// UTF-8 text with \n for any line end, and without a byte order mark, terminal colours or no-break
// spaces. Throws UsageError for UTF-16 and for binary data.
std::string NormaliseText(std::string_view bytes);

using Words = std::vector<std::string_view>;

struct Line {
  std::string_view text;  // Without what a launcher, a logger or a quotation put before it.
  Words words;
  bool may_be_cut = false;  // The text ends with it, and without a newline.

  bool StartsWith(std::string_view word) const { return !words.empty() && words[0] == word; }
};

// Those that are not blank. They refer to `text`.
std::vector<Line> SplitLines(std::string_view text);

// A comma, a semicolon, a tab or a bar; a blank if the line has none of them.
char SeparatorOf(std::string_view line);
// Trimmed, and without CSV's quotes.
std::vector<std::string> SplitRecord(std::string_view line, char separator);

// 0 for N/A and its like; nothing if it is no figure.
std::optional<double> AsFigure(std::string_view word);
// A rank, up to kMostRanks.
std::optional<int> AsRank(std::string_view word);

inline constexpr int kMostRanks = 8192;

}  // namespace heddle::fabric
