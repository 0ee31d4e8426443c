#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace heddle {

std::string_view Trim(std::string_view text);
std::string Lower(std::string_view text);
std::string Capitalised(std::string text);

inline bool Contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

// Cuts at each of the `separators`, and keeps empty parts.
std::vector<std::string_view> Split(std::string_view text, std::string_view separators);

std::string Join(const std::vector<std::string>& parts, std::string_view separator);

// "a, b and 7 more".
std::string JoinSome(const std::vector<std::string>& parts, size_t most);

std::string ReplaceAll(std::string_view text, std::string_view from, std::string_view to);

// The position of `word` among `choices`. Otherwise throws a UsageError that begins with `what`.
size_t Choose(std::string_view word, const std::vector<std::string>& choices,
              std::string_view what);

// "1 rank", "8 ranks".
std::string Count(int64_t count, std::string_view noun);

// The first or last `count` lines, with a mark where some were left out.
std::string FirstLines(std::string_view text, size_t count);
std::string LastLines(std::string_view text, size_t count);

// Replaces control characters other than newline and tab, so that text from a file or a child
// cannot drive the terminal. That includes Unicode's, and bytes that are no UTF-8.
std::string Printable(std::string_view text);

// The same for a name, in which a newline or a tab could forge a line or a column of a report.
std::string OneLine(std::string_view text);

// Replaces each byte that is no part of a UTF-8 character by a question mark.
std::string ValidUtf8(std::string_view text);

std::string Base64(std::string_view bytes);

// One word for a POSIX shell, quoted only where it must be.
std::string ShellQuote(std::string_view word);
std::string ShellJoin(const std::vector<std::string>& words);

// 32 hex digits that identify `bytes` in a cache. Not cryptographic.
std::string Fingerprint(std::string_view bytes);

}  // namespace heddle
