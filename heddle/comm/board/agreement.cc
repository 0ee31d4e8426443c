#include "heddle/comm/board/agreement.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "heddle/comm/board/verdict.h"
#include "heddle/core/text.h"

namespace heddle::comm {
namespace {

using Field = Link<const char> Entry::*;

bool AllShare(Meeting meeting, Field field) {
  return std::all_of(meeting.begin(), meeting.end(), [&](const Entry* entry) {
    return std::strcmp((entry->*field).get(), (meeting[0]->*field).get()) == 0;
  });
}

std::vector<Attendance> Votes(Meeting meeting, Field field) {
  std::vector<Attendance> votes;
  for (const Entry* entry : meeting) votes.push_back({entry->rank, (entry->*field).get()});
  return votes;
}

std::vector<Attendance> Present(Meeting meeting) {
  std::vector<Attendance> present;
  for (const Entry* entry : meeting) present.push_back(AttendanceOf(*entry));
  return present;
}

std::string FirstDifferingAspect(Meeting meeting) {
  const std::vector<std::string_view> first = Split(meeting[0]->terms.get(), "\n");
  size_t earliest = first.size() - 1;
  for (const Entry* entry : meeting) {
    const std::vector<std::string_view> terms = Split(entry->terms.get(), "\n");
    const auto at = std::mismatch(first.begin(), first.end(), terms.begin(), terms.end()).first;
    earliest = std::min<size_t>(earliest, at - first.begin());
  }
  return std::string(Split(first[earliest], "=")[0]);
}

// Each member says what it sends to each and what it expects from each. The one who is in most of
// the pairs that disagree is the likeliest to be wrong.
std::optional<JobFault> FindBadSplits(Meeting meeting) {
  std::vector<int> quarrels(meeting.size());
  std::string example;
  for (const Entry* from : meeting) {
    for (const Entry* to : meeting) {
      const int64_t sent = from->input_bytes(to->position);
      const int64_t expected = to->output_bytes[from->position];
      if (sent == expected) continue;
      ++quarrels[from->position];
      ++quarrels[to->position];
      if (!example.empty()) continue;
      example = fmt::format("rank {} sends {} to rank {}, which expects {}", from->rank,
                            Count(sent, "byte"), to->rank, expected);
    }
  }
  if (example.empty()) return std::nullopt;
  const int most = *std::max_element(quarrels.begin(), quarrels.end());
  std::vector<int> blamed;
  for (const Entry* entry : meeting) {
    if (quarrels[entry->position] == most) blamed.push_back(entry->rank);
  }
  return Accuse("mismatch", blamed, "the splits of an all-to-all differ: " + example,
                Present(meeting));
}

}  // namespace

Attendance AttendanceOf(const Entry& entry) {
  const std::string_view group = entry.group->name.get();
  return {entry.rank,
          fmt::format("{}{}{}", entry.description.get(), group.empty() ? "" : " in ", group),
          entry.site.get()};
}

std::optional<JobFault> FindDisagreement(Meeting meeting) {
  if (!AllShare(meeting, &Entry::terms)) {
    const std::vector<int> odd = OddOnes(Votes(meeting, &Entry::terms));
    const std::string_view verb = odd.size() == meeting.size() ? "disagree on"
                                  : odd.size() == 1            ? "differs from the others in"
                                                               : "differ from the others in";
    return Accuse("mismatch", odd,
                  fmt::format("{} {} the {}", NameRanks(odd), verb, FirstDifferingAspect(meeting)),
                  Present(meeting));
  }
  if (meeting[0]->kind == CallKind::kAllToAll) {
    if (auto fault = FindBadSplits(meeting)) return fault;
  }
  std::vector<int> tainted;
  for (const Entry* entry : meeting) {
    if (!entry->is_finite) tainted.push_back(entry->rank);
  }
  if (tainted.empty()) return std::nullopt;
  return Accuse("not_finite", tainted,
                "the first NaN or Inf to enter a collective comes from " + NameRanks(tainted),
                Present(meeting));
}

std::optional<JobFault> FindDifferentSites(Meeting meeting) {
  if (meeting[0]->is_message() || AllShare(meeting, &Entry::site)) return std::nullopt;
  return Accuse("call_site", OddOnes(Votes(meeting, &Entry::site)),
                "one collective comes from different lines, as it would if two were swapped",
                Present(meeting));
}

}  // namespace heddle::comm
