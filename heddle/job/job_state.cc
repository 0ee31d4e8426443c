#include "heddle/job/job_state.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "heddle/core/error.h"
#include "heddle/core/text.h"

namespace heddle::job {
namespace {

std::string DescribeShapes(const std::vector<std::vector<int64_t>>& shapes) {
  std::vector<std::string> each;
  for (const std::vector<int64_t>& shape : shapes)
    each.push_back(fmt::format("[{}]", fmt::join(shape, ", ")));
  const bool are_all_equal = std::ranges::count(each, each[0]) == std::ssize(each);
  return are_all_equal ? each[0] : "[" + Join(each, ", ") + "]";
}

bool ReadsFromPeer(CallKind kind) {
  return kind == CallKind::kBroadcast || kind == CallKind::kScatter || kind == CallKind::kReceive;
}

}  // namespace

std::string Describe(const Call& call) {
  std::string text = call.operation;
  if (!call.reduce_op.empty()) text += fmt::format("({})", call.reduce_op);
  if (!call.shapes.empty())
    text += fmt::format(" of {}{}", call.dtype, DescribeShapes(call.shapes));
  if (call.peer) {
    text += fmt::format(" {} rank {}", ReadsFromPeer(call.kind) ? "from" : "to", *call.peer);
  } else if (call.kind == CallKind::kReceive) {
    text += " from any rank";
  }
  if (call.tag != 0) text += fmt::format(" with tag {}", call.tag);
  return text;
}

std::string Describe(const Call& call, const Group& group) {
  std::string text = Describe(call);
  if (!group.name.empty()) text += " in " + group.name;
  if (!call.subject.empty()) text += " for " + call.subject;
  if (!call.library_site.empty()) text += ", made by " + call.library_site;
  if (!call.script_site.empty()) text += ", under " + call.script_site;
  return text;
}

void Validate(const JobState& state) {
  const auto require_rank = [&](int rank) {
    if (rank < 0 || rank >= std::ssize(state.ranks)) {
      throw Error(
          fmt::format("a job of {} has no rank {}", Count(std::ssize(state.ranks), "rank"), rank));
    }
  };
  for (const Group& group : state.groups) {
    std::ranges::for_each(group.ranks, require_rank);
    if (!group.last_sequences.empty() && group.last_sequences.size() != group.ranks.size())
      throw Error(fmt::format("group '{}' needs one sequence number for each rank", group.key));
  }
  for (const Call& call : state.calls) {
    require_rank(call.rank);
    if (call.peer) require_rank(*call.peer);
    if (call.group < 0 || call.group >= std::ssize(state.groups))
      throw Error(
          fmt::format("rank {} calls in group {}, which the job lacks", call.rank, call.group));
  }
}

}  // namespace heddle::job
