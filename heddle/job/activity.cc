#include "heddle/job/activity.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "heddle/report/ranges.h"

namespace heddle::job {
namespace {

// When every rank does something else, more lines would only bury the headline.
constexpr size_t kMostLines = 12;

std::map<std::string_view, int> CountEach(const std::vector<Activity>& activities) {
  std::map<std::string_view, int> counts;
  for (const Activity& one : activities) ++counts[one.what];
  return counts;
}

}  // namespace

std::string NameRanks(const std::vector<int>& ranks) {
  return (ranks.size() == 1 ? "rank " : "ranks ") + FormatIndices(ranks);
}

std::string ListActivities(const std::vector<Activity>& activities,
                           const std::function<std::string(const std::vector<int>&)>& name) {
  std::map<std::string, std::vector<int>> ranks;
  for (const Activity& one : activities)
    ranks[one.site.empty() ? one.what : one.what + ", at " + one.site].push_back(one.rank);
  std::vector<std::pair<std::string, std::vector<int>>> lines(ranks.begin(), ranks.end());
  std::sort(lines.begin(), lines.end(), [](const auto& a, const auto& b) {
    return std::pair(a.second.size(), a.second[0]) < std::pair(b.second.size(), b.second[0]);
  });
  std::string text;
  for (size_t i = 0; i < std::min(lines.size(), kMostLines); ++i)
    text += fmt::format("\n  {}: {}", name(lines[i].second), lines[i].first);
  if (lines.size() > kMostLines) text += fmt::format("\n  and {} more", lines.size() - kMostLines);
  return text;
}

const Activity& MostCommon(const std::vector<Activity>& activities) {
  const std::map<std::string_view, int> counts = CountEach(activities);
  return *std::ranges::max_element(activities, {},
                                   [&](const Activity& one) { return counts.at(one.what); });
}

std::vector<int> FindOutliers(const std::vector<Activity>& activities) {
  const std::map<std::string_view, int> counts = CountEach(activities);
  const std::string& usual = MostCommon(activities).what;
  const bool is_tied = std::ranges::any_of(counts, [&](const auto& other) {
    return other.first != usual && other.second == counts.at(usual);
  });
  std::vector<int> outliers;
  for (const Activity& one : activities) {
    if (is_tied || one.what != usual) outliers.push_back(one.rank);
  }
  return outliers;
}

}  // namespace heddle::job
