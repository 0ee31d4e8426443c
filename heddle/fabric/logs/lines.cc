#include "heddle/fabric/logs/lines.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "heddle/core/error.h"
#include "heddle/core/text.h"
#include "heddle/core/utf8.h"

namespace heddle::fabric {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

bool ConsistsOf(std::string_view text, std::string_view characters) {
  return !text.empty() && text.find_first_not_of(characters) == kNowhere;
}

// How much of `line` is one prefix: "[1,0]<stdout>:", "[3] ", "12: ", a time stamp, or "> ".
size_t PrefixLength(std::string_view line) {
  if (line.starts_with('>')) return 1;
  if (const size_t close = line.find(']'); line.starts_with('[') && close < 80) {
    // nvloom's own errors begin "[host:device]:".
    if (line.substr(close).starts_with("]:")) return 0;
    const size_t stream =
        line.substr(close).starts_with("]<std") ? line.find(">:", close) : kNowhere;
    return stream != kNowhere ? stream + 2 : close + 1;
  }
  const std::string_view word = line.substr(0, line.find_first_of(" \t"));
  if (word.ends_with(':') && ConsistsOf(word.substr(0, word.size() - 1), "0123456789"))
    return word.size();
  const bool stamp = std::count(word.begin(), word.end(), ':') >= 2 ||
                     std::count(word.begin(), word.end(), '-') >= 2;
  return stamp && word.size() >= 8 && std::isdigit(static_cast<unsigned char>(word[0])) &&
                 std::count(word.begin(), word.end(), ',') <= 1 &&
                 ConsistsOf(word, "0123456789-:.,+TZ")
             ? word.size()
             : 0;
}

std::string_view WithoutBlanks(std::string_view line) {
  return line.substr(std::min(line.size(), line.find_first_not_of(" \t")));
}

// Without escape sequences such as "ESC[1;32m".
std::string WithoutTerminalColours(std::string_view text) {
  constexpr std::string_view kStart = "\x1b[";
  std::string plain;
  for (size_t start = text.find(kStart); start != kNowhere; start = text.find(kStart)) {
    plain += text.substr(0, start);
    const size_t last = text.find_first_not_of("0123456789;?", start + kStart.size());
    if (last == kNowhere) return plain;
    text.remove_prefix(last + 1);
  }
  return plain.append(text);
}

}  // namespace

std::string NormaliseText(std::string_view bytes) {
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff"))
    throw UsageError(
        "it is UTF-16; save it as UTF-8, or convert it with `iconv -f UTF-16 -t UTF-8`");
  if (Contains(bytes, {"\0", 1}))
    throw UsageError("it is not text: it has NUL bytes. If it is UTF-16, save it as UTF-8");
  if (bytes.starts_with(kUtf8ByteOrderMark)) bytes.remove_prefix(kUtf8ByteOrderMark.size());
  std::string text = WithoutTerminalColours(bytes);
  for (const auto& [from, to] : {std::pair{"\r\n", "\n"}, {"\r", "\n"}, {"\xc2\xa0", " "}}) {
    if (Contains(text, from)) text = ReplaceAll(text, from, to);
  }
  return text;
}

std::vector<Line> SplitLines(std::string_view text) {
  std::vector<Line> lines;
  for (std::string_view rest : Split(text, "\n")) {
    const bool last = rest.data() + rest.size() == text.data() + text.size();
    while (const size_t length = PrefixLength(WithoutBlanks(rest)))
      rest = WithoutBlanks(rest).substr(length);
    Line line{rest, Split(rest, " \t"), last};
    std::erase(line.words, std::string_view());
    if (!line.words.empty() && !line.words[0].starts_with("```")) lines.push_back(std::move(line));
  }
  return lines;
}

char SeparatorOf(std::string_view line) {
  char best = ' ';
  int64_t most = 0;
  // A semicolon wins a tie, because decimal commas come with it.
  for (const char separator : {';', '\t', ',', '|'}) {
    const int64_t count = std::count(line.begin(), line.end(), separator);
    const int64_t to_beat = best == ' ' ? 0 : most + 1;
    if (count <= to_beat) continue;
    best = separator;
    most = count;
  }
  return best;
}

std::vector<std::string> SplitRecord(std::string_view line, char separator) {
  std::vector<std::string> fields(1);
  bool quoted = false;
  for (const char c : line) {
    if (c == '"') {
      quoted = !quoted;
    } else if (c == separator && !quoted) {
      fields.emplace_back();
    } else {
      fields.back() += c;
    }
  }
  for (std::string& field : fields) field = std::string(Trim(field));
  if (separator == ' ') std::erase(fields, "");
  return fields;
}

std::optional<double> AsFigure(std::string_view word) {
  double value = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), value);
  if (error == std::errc() && end == word.data() + word.size()) {
    if (std::isnan(value)) return 0;
    return value >= 0 && value < 1e18 ? std::optional(value) : std::nullopt;
  }
  const std::string lower = Lower(word);
  for (const char* blank : {"", "n/a", "na", "#n/a", "null", "none", "-", "--", "x"}) {
    if (lower == blank) return 0;
  }
  return std::nullopt;
}

std::optional<int> AsRank(std::string_view word) {
  if (!ConsistsOf(word, "0123456789") || word.size() > 4) return std::nullopt;
  const int rank = std::stoi(std::string(word));
  return rank < kMostRanks ? std::optional(rank) : std::nullopt;
}

}  // namespace heddle::fabric
