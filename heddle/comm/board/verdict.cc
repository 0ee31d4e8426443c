#include "heddle/comm/board/verdict.h"

#include <algorithm>
#include <map>

#include "heddle/core/channel.h"
#include "heddle/core/text.h"
#include "heddle/report/ranges.h"

namespace heddle::comm {

std::string NameRanks(const std::vector<int>& ranks) {
  return (ranks.size() == 1 ? "rank " : "ranks ") + FormatIndices(ranks);
}

JobFault Accuse(std::string kind, std::vector<int> blamed, const std::string& headline,
                const std::vector<Attendance>& present) {
  std::sort(blamed.begin(), blamed.end());
  blamed.erase(std::unique(blamed.begin(), blamed.end()), blamed.end());
  JobFault fault{std::move(kind), std::move(blamed), {}, headline + ListCalls(present, NameRanks)};
  for (const bool of_blamed : {true, false}) {
    for (const Attendance& one : present) {
      if (std::binary_search(fault.ranks.begin(), fault.ranks.end(), one.member) == of_blamed &&
          !one.site.empty() && std::count(fault.sites.begin(), fault.sites.end(), one.site) == 0) {
        fault.sites.push_back(one.site);
      }
    }
  }
  return fault;
}

std::vector<int> OddOnes(const std::vector<Attendance>& group) {
  std::map<std::string_view, int> votes;
  for (const Attendance& one : group) ++votes[one.call];
  const std::string& usual = Commonest(group).call;
  const int most = votes[usual];
  const bool tied = std::count_if(votes.begin(), votes.end(),
                                  [&](const auto& party) { return party.second == most; }) > 1;
  std::vector<int> odd;
  for (const Attendance& one : group) {
    if (tied || one.call != usual) odd.push_back(one.member);
  }
  return odd;
}

std::string PackFault(const JobFault& fault) {
  std::vector<std::string> fields{fault.kind, fault.message, PackFields(fault.sites)};
  for (const int rank : fault.ranks) fields.push_back(std::to_string(rank));
  return PackFields(fields);
}

JobFault UnpackFault(std::string_view packed) {
  const std::vector<std::string> fields = UnpackFields(packed).value();
  JobFault fault{fields.at(0), {}, UnpackFields(fields.at(2)).value(), fields.at(1)};
  for (size_t i = 3; i < fields.size(); ++i) fault.ranks.push_back(std::stoi(fields[i]));
  return fault;
}

}  // namespace heddle::comm
