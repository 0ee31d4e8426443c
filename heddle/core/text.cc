#include "heddle/core/text.h"

#include <fmt/format.h>

// Its functions become private to this file, so there is nothing to link.
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <cctype>

#include "heddle/core/error.h"
#include "heddle/core/utf8.h"

namespace heddle {

std::string_view Trim(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n\f";
  const size_t first = text.find_first_not_of(kBlanks);
  if (first == std::string_view::npos) return text.substr(0, 0);
  return text.substr(first, text.find_last_not_of(kBlanks) - first + 1);
}

std::string Lower(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return lower;
}

std::string Capitalised(std::string text) {
  if (!text.empty()) text[0] = static_cast<char>(std::toupper(static_cast<unsigned char>(text[0])));
  return text;
}

std::vector<std::string_view> Split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> parts;
  while (true) {
    const size_t cut = text.find_first_of(separators);
    parts.push_back(text.substr(0, cut));
    if (cut == std::string_view::npos) return parts;
    text.remove_prefix(cut + 1);
  }
}

std::string Join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string joined;
  for (size_t i = 0; i < parts.size(); ++i) joined.append(i == 0 ? "" : separator).append(parts[i]);
  return joined;
}

std::string ReplaceAll(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (size_t at = 0; !from.empty() && (at = text.find(from)) != std::string_view::npos;) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

size_t Choose(std::string_view word, const std::vector<std::string>& choices,
              std::string_view what) {
  const auto found = std::find(choices.begin(), choices.end(), word);
  if (found != choices.end()) return found - choices.begin();
  throw UsageError(fmt::format("{} is {} or {}, not '{}'", what,
                               Join({choices.begin(), choices.end() - 1}, ", "), choices.back(),
                               word.substr(0, 80)));
}

std::string Count(int64_t count, std::string_view noun) {
  const std::string_view plural = noun.ends_with("ch") || noun.ends_with('s') ? "es" : "s";
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : plural);
}

std::string FirstLines(std::string_view text, size_t count) {
  text = Trim(text);
  const auto lines = Split(text, "\n");
  if (lines.size() <= count) return std::string(text);
  return fmt::format("{}[{} more]", text.substr(0, lines[count].data() - text.data()),
                     Count(std::ssize(lines) - static_cast<int64_t>(count), "line"));
}

std::string LastLines(std::string_view text, size_t count) {
  text = Trim(text);
  const auto lines = Split(text, "\n");
  if (lines.size() <= count) return std::string(text);
  const size_t skipped = lines.size() - count;
  return fmt::format("[{} before]\n{}", Count(static_cast<int64_t>(skipped), "line"),
                     text.substr(lines[skipped].data() - text.data()));
}

std::string Printable(std::string_view text) {
  // The C1 controls; the separators of lines and paragraphs; and the marks that reorder a line.
  constexpr std::pair<std::string_view, std::string_view> kControls[] = {
      {"\xc2\x80", "\xc2\x9f"}, {"\xe2\x80\xa8", "\xe2\x80\xae"}, {"\xe2\x81\xa6", "\xe2\x81\xa9"}};
  const std::string valid = ValidUtf8(ReplaceAll(text, "\r\n", "\n"));
  std::string printable;
  for (std::string_view rest = valid; !rest.empty();) {
    const char c = rest[0];
    size_t control = std::iscntrl(static_cast<unsigned char>(c)) && c != '\n' && c != '\t' ? 1 : 0;
    for (const auto& [first, last] : kControls) {
      const std::string_view character = rest.substr(0, first.size());
      if (character >= first && character <= last) control = first.size();
    }
    printable += control > 0 ? '?' : c;
    rest.remove_prefix(std::max<size_t>(control, 1));
  }
  return printable;
}

std::string OneLine(std::string_view text) {
  return ReplaceAll(ReplaceAll(Printable(text), "\n", "\\n"), "\t", "\\t");
}

std::string ShellQuote(std::string_view word) {
  const auto plain = [](unsigned char c) {
    return std::isalnum(c) || std::string_view("_-+=.,/:@%").find(c) != std::string_view::npos;
  };
  if (!word.empty() && std::all_of(word.begin(), word.end(), plain)) return std::string(word);
  return fmt::format("'{}'", ReplaceAll(word, "'", R"('\'')"));
}

std::string ShellJoin(const std::vector<std::string>& words) {
  std::vector<std::string> quoted;
  for (const std::string& word : words) quoted.push_back(ShellQuote(word));
  return Join(quoted, " ");
}

std::string JoinSome(const std::vector<std::string>& parts, size_t most) {
  if (parts.size() <= most + 1) return Join(parts, ", ");
  return fmt::format("{} and {} more",
                     Join({parts.begin(), parts.begin() + static_cast<int64_t>(most)}, ", "),
                     parts.size() - most);
}

std::string ValidUtf8(std::string_view text) {
  std::string valid;
  while (true) {
    const size_t length = ValidUtf8Length(text);
    valid += text.substr(0, length);
    if (length == text.size()) return valid;
    valid += '?';
    text.remove_prefix(length + 1);
  }
}

std::string Base64(std::string_view bytes) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string text;
  for (size_t at = 0; at < bytes.size(); at += 3) {
    uint32_t group = 0;
    for (size_t i = at; i < at + 3; ++i)
      group = group << 8 | (i < bytes.size() ? static_cast<unsigned char>(bytes[i]) : 0);
    for (size_t i = 0; i < 4; ++i)
      text += at + i <= bytes.size() ? kDigits[group >> (18 - 6 * i) & 63] : '=';
  }
  return text;
}

std::string Fingerprint(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace heddle
