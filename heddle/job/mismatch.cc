#include "heddle/job/mismatch.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>

#include "heddle/core/text.h"

namespace heddle::job {
namespace {

// Dims of size 1 do not count: [] and [1] are the same to every backend, and scripts rely on it.
std::string ComparableShapes(const Call& call) {
  // Each rank's pieces of an all-to-all may have shapes of their own.
  if (call.kind == CallKind::kAllToAll) return "";
  std::vector<std::string> shapes;
  for (std::vector<int64_t> shape : call.shapes) {
    std::erase(shape, 1);
    shapes.push_back(fmt::format("[{}]", fmt::join(shape, ",")));
  }
  if (!shapes.empty() && std::ranges::count(shapes, shapes[0]) == std::ssize(shapes))
    shapes.resize(1);
  return Join(shapes, "");
}

// The numbers of elements after which a dim of the shape ends.
std::set<int64_t> Boundaries(const std::vector<int64_t>& shape) {
  std::set<int64_t> boundaries{1};
  int64_t elements = 1;
  for (const int64_t size : shape) boundaries.insert(elements *= size);
  return boundaries;
}

// As [6] and [2, 3] do, but not [3, 2] and [2, 3]. Backends see only a run of elements.
bool DifferOnlyByMergedDims(const Match& match) {
  std::vector<std::set<int64_t>> all;
  for (const Call* call : match) {
    if (call->shapes.size() != 1 || std::ranges::count(call->shapes[0], 0) > 0) return false;
    all.push_back(Boundaries(call->shapes[0]));
  }
  const std::set<int64_t>& finest = *std::ranges::max_element(all, {}, &std::set<int64_t>::size);
  return std::ranges::all_of(all, [&](const std::set<int64_t>& one) {
    return *one.rbegin() == *finest.rbegin() && std::ranges::includes(finest, one);
  });
}

std::string ComparableOperation(const Call& call) {
  return IsPointToPoint(call.kind) ? "message" : call.operation;
}

std::string ComparableRoot(const Call& call) {
  return IsPointToPoint(call.kind) || !call.peer ? "" : std::to_string(*call.peer);
}

// What matched calls must share. A report names the first that differs.
struct Aspect {
  std::string_view name;
  std::string (*of)(const Call& call);
};
constexpr Aspect kAspects[] = {
    {"operation", ComparableOperation},
    {"reduce op", [](const Call& call) { return call.reduce_op; }},
    {"root", ComparableRoot},
    {"dtype", [](const Call& call) { return call.dtype; }},
    {"shape", ComparableShapes},
    {"device", [](const Call& call) { return call.device; }},
};

std::vector<Activity> ActivitiesOf(const Group& group, const Match& match) {
  std::vector<Activity> activities;
  for (const Call* call : match)
    activities.push_back({call->rank, Describe(*call, group), call->site});
  return activities;
}

std::optional<Fault> FindDifferentAspect(const Group& group, const Match& match) {
  const auto differs = [&](const Aspect& aspect) {
    if (aspect.of == ComparableShapes && DifferOnlyByMergedDims(match)) return false;
    const std::string first = aspect.of(*match[0]);
    return std::ranges::any_of(match, [&](const Call* call) { return aspect.of(*call) != first; });
  };
  const Aspect* const differing = std::ranges::find_if(kAspects, differs);
  if (differing == std::end(kAspects)) return std::nullopt;

  std::vector<Activity> all_aspects;
  for (const Call* call : match) {
    std::string values;
    for (const Aspect& aspect : kAspects) values += aspect.of(*call) + "\n";
    all_aspects.push_back({call->rank, values});
  }
  const std::vector<int> outliers = FindOutliers(all_aspects);
  std::string_view verb = "differ from the others in";
  if (outliers.size() == match.size()) {
    verb = "disagree on";
  } else if (outliers.size() == 1) {
    verb = "differs from the others in";
  }
  return MakeFault(FaultKind::kMismatch, outliers,
                   fmt::format("{} {} the {}", NameRanks(outliers), verb, differing->name),
                   ActivitiesOf(group, match));
}

// Each rank says what it sends to each and what it expects from each. The one that is in most of
// the pairs that disagree is the likeliest to be wrong.
std::optional<Fault> FindDifferentSplits(const Group& group, const Match& match) {
  std::vector<size_t> positions;
  for (const Call* call : match) {
    const size_t position = std::ranges::find(group.ranks, call->rank) - group.ranks.begin();
    const bool has_splits = position < call->bytes_to_send.size() &&
                            call->bytes_to_send.size() == group.ranks.size() &&
                            call->bytes_to_receive.size() == group.ranks.size();
    if (!has_splits) return std::nullopt;
    positions.push_back(position);
  }
  std::vector<int> disagreements(match.size());
  std::string example;
  for (size_t from = 0; from < match.size(); ++from) {
    for (size_t to = 0; to < match.size(); ++to) {
      const int64_t sent = match[from]->bytes_to_send[positions[to]];
      const int64_t expected = match[to]->bytes_to_receive[positions[from]];
      if (sent == expected) continue;
      ++disagreements[from];
      ++disagreements[to];
      if (!example.empty()) continue;
      example = fmt::format("rank {} sends {} to rank {}, which expects {}", match[from]->rank,
                            Count(sent, "byte"), match[to]->rank, expected);
    }
  }
  const int most = std::ranges::max(disagreements);
  if (most == 0) return std::nullopt;
  std::vector<int> blamed;
  for (size_t i = 0; i < match.size(); ++i) {
    if (disagreements[i] == most) blamed.push_back(match[i]->rank);
  }
  return MakeFault(FaultKind::kMismatch, blamed, "the splits of an all-to-all differ: " + example,
                   ActivitiesOf(group, match));
}

std::optional<Fault> FindNotFinite(const Group& group, const Match& match) {
  std::vector<int> blamed;
  for (const Call* call : match) {
    if (!call->is_finite) blamed.push_back(call->rank);
  }
  if (blamed.empty()) return std::nullopt;
  return MakeFault(FaultKind::kNotFinite, blamed,
                   "the first NaN or Inf to enter a collective comes from " + NameRanks(blamed),
                   ActivitiesOf(group, match));
}

}  // namespace

std::optional<Fault> FindMismatch(const Group& group, const Match& match) {
  if (match[0]->is_setup) return std::nullopt;
  if (auto fault = FindDifferentAspect(group, match)) return fault;
  if (match[0]->kind == CallKind::kAllToAll) {
    if (auto fault = FindDifferentSplits(group, match)) return fault;
  }
  return FindNotFinite(group, match);
}

std::optional<Fault> FindDuplicateGpu(const Group& group, const Match& match) {
  std::map<std::string, std::set<int>> users;
  for (const Call* call : match) {
    if (!call->gpu.empty()) users[call->gpu].insert(call->rank);
  }
  for (const auto& [gpu, sharing] : users) {
    if (sharing.size() < 2) continue;
    const std::vector<int> ranks(sharing.begin(), sharing.end());
    return MakeFault(FaultKind::kDuplicateGpu, ranks,
                     fmt::format("{} are on {}, and NCCL needs one for each. Call "
                                 "torch.cuda.set_device with LOCAL_RANK before making tensors",
                                 NameRanks(ranks), gpu),
                     ActivitiesOf(group, match));
  }
  return std::nullopt;
}

std::optional<Fault> FindDifferentSites(const Group& group, const Match& match) {
  const auto has_first_site = [&](const Call* call) { return call->site == match[0]->site; };
  if (IsPointToPoint(match[0]->kind) || match[0]->is_setup ||
      std::ranges::all_of(match, has_first_site))
    return std::nullopt;
  if (std::ranges::any_of(match, &Call::is_shadow)) return std::nullopt;
  std::vector<Activity> sites;
  for (const Call* call : match) sites.push_back({call->rank, call->site});
  return MakeFault(FaultKind::kCallSite, FindOutliers(sites),
                   "one collective comes from different lines, as it would if two were swapped",
                   ActivitiesOf(group, match));
}

}  // namespace heddle::job
