#include "heddle/fix/patch.h"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "heddle/core/text.h"

namespace heddle::fix {
namespace {

constexpr size_t kContext = 3;

struct Line {
  char sign;
  std::string_view text;  // With its newline, if it has one.
};

std::vector<std::string_view> LinesOf(std::string_view text) {
  std::vector<std::string_view> lines;
  for (; !text.empty(); text.remove_prefix(lines.back().size()))
    lines.push_back(text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1));
  return lines;
}

// Repairs are a few lines, so the nearest pair of equal lines is where the two meet again.
std::vector<Line> Align(const std::vector<std::string_view>& old,
                        const std::vector<std::string_view>& now) {
  std::vector<Line> lines;
  for (size_t i = 0, j = 0; i < old.size() || j < now.size();) {
    const auto meet = [&](size_t a, size_t b) {
      return (a == old.size() && b == now.size()) ||
             (a < old.size() && b < now.size() && old[a] == now[b]);
    };
    size_t removed = 0;
    size_t distance = 0;
    // Each way to share a distance between removed and added lines comes before a longer one.
    while (!meet(i + removed, j + distance - removed)) {
      if (removed < distance) {
        ++removed;
      } else {
        removed = 0;
        ++distance;
      }
    }
    for (size_t k = 0; k < removed; ++k) lines.push_back({'-', old[i++]});
    for (size_t k = removed; k < distance; ++k) lines.push_back({'+', now[j++]});
    if (i == old.size()) continue;
    lines.push_back({' ', old[i++]});
    ++j;
  }
  return lines;
}

std::string AsGitNames(const std::string& name) {
  // A tab ends a name that holds spaces.
  if (OneLine(name) == name) return Contains(name, " ") ? name + "\t" : name;
  std::string quoted = "\"";
  for (const unsigned char byte : name) {
    const bool is_plain = byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\';
    quoted += is_plain ? std::string(1, static_cast<char>(byte)) : fmt::format("\\{:03o}", byte);
  }
  return quoted + '"';
}

}  // namespace

std::optional<std::string> Revert(std::string_view before, std::string_view after,
                                  std::string later) {
  // Whole lines, so that the changed part can be found again.
  const size_t same_start =
      std::mismatch(before.begin(), before.end(), after.begin(), after.end()).first -
      before.begin();
  const size_t begin = before.substr(0, same_start).rfind('\n') + 1;
  before.remove_prefix(begin);
  after.remove_prefix(begin);
  const size_t same_end =
      std::mismatch(before.rbegin(), before.rend(), after.rbegin(), after.rend()).first -
      before.rbegin();
  const size_t tail =
      after.size() - std::min(after.find('\n', after.size() - same_end), after.size());
  before.remove_suffix(tail);
  after.remove_suffix(tail);
  const size_t place = later.find(after);
  if (place == std::string::npos || place != later.rfind(after)) return std::nullopt;
  return later.replace(place, after.size(), before);
}

std::string NameInPatch(const Path& file) {
  const Path relative = std::filesystem::proximate(file);
  return *relative.begin() == ".." ? file.filename() : relative;
}

std::string UnifiedDiff(const Path& file, std::string_view before, std::string_view after) {
  if (before == after) return {};
  const std::string name = NameInPatch(file);
  std::string patch =
      fmt::format("--- {}\n+++ {}\n", AsGitNames("a/" + name), AsGitNames("b/" + name));
  const std::vector<Line> lines = Align(LinesOf(before), LinesOf(after));
  const auto changed = [](const Line& line) { return line.sign != ' '; };
  const auto count = [&](size_t begin, size_t end, char absent) {
    return std::count_if(lines.begin() + begin, lines.begin() + end,
                         [&](const Line& line) { return line.sign != absent; });
  };
  for (size_t end = 0, first = 0; (first = std::find_if(lines.begin() + end, lines.end(), changed) -
                                           lines.begin()) < lines.size();) {
    size_t last = first;
    for (size_t i = first; i < lines.size() && i <= last + 2 * kContext + 1; ++i)
      last = changed(lines[i]) ? i : last;
    const size_t begin = first - std::min(first, kContext);
    end = std::min(lines.size(), last + 1 + kContext);
    patch += fmt::format("@@ -{},{} +{},{} @@\n", count(0, begin, '+') + 1, count(begin, end, '+'),
                         count(0, begin, '-') + 1, count(begin, end, '-'));
    for (size_t i = begin; i < end; ++i) {
      patch += fmt::format("{}{}{}", lines[i].sign, lines[i].text,
                           lines[i].text.ends_with('\n') ? "" : "\n\\ No newline at end of file\n");
    }
  }
  return patch;
}

}  // namespace heddle::fix
