#include "heddle/comm/matching.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

namespace heddle::comm {
namespace {

constexpr size_t kMostLines = 12;

}  // namespace

std::string ListCalls(const std::vector<Attendance>& group, const MemberNamer& name) {
  std::map<std::string, std::vector<int>> members;
  for (const Attendance& one : group)
    members[one.site.empty() ? one.call : one.call + ", at " + one.site].push_back(one.member);
  std::vector<std::pair<std::string, std::vector<int>>> lines(members.begin(), members.end());
  std::sort(lines.begin(), lines.end(), [](const auto& a, const auto& b) {
    return std::pair(a.second.size(), a.second[0]) < std::pair(b.second.size(), b.second[0]);
  });
  std::string text;
  for (size_t i = 0; i < std::min(lines.size(), kMostLines); ++i)
    text += fmt::format("\n  {}: {}", name(lines[i].second), lines[i].first);
  if (lines.size() > kMostLines) text += fmt::format("\n  and {} more", lines.size() - kMostLines);
  return text;
}

const Attendance& Commonest(const std::vector<Attendance>& group) {
  std::map<std::string_view, int> votes;
  for (const Attendance& one : group) ++votes[one.call];
  return *std::max_element(
      group.begin(), group.end(),
      [&](const Attendance& a, const Attendance& b) { return votes[a.call] < votes[b.call]; });
}

}  // namespace heddle::comm
