#include "heddle/forecast/trace.h"

#include <algorithm>
#include <map>

#include "heddle/core/error.h"
#include "heddle/report/json.h"

namespace heddle::forecast {
namespace {

Entry ParseEntry(const Json& row) {
  const std::string word = row.at(1);
  const int64_t stream = row.at(0);
  if (word == "work") return {stream, Measured{row.at(2)}};
  if (word == "kernel") return {stream, Kernel{row.at(2), row.at(3), row.at(4), row.at(5)}};
  if (word == "record") return {stream, Record{row.at(2)}};
  if (word == "wait") return {stream, Wait{row.at(2)}};
  if (word == "synchronize") return {stream, Synchronize{}};
  if (word != "call") throw Error("a rank's trace has the unknown entry " + word);
  return {stream,
          Call{row.at(2), row.at(3), row.at(4), row.at(5), row.at(6), row.at(7), row.at(8)}};
}

// In seconds if it was measured. For a dry run it only has to grow with the work.
double LengthOf(const Step& step) {
  double length = 0;
  for (const Entry& entry : step) {
    if (const auto* measured = std::get_if<Measured>(&entry.what)) length += measured->seconds;
    if (const auto* kernel = std::get_if<Kernel>(&entry.what)) length += kernel->bytes;
  }
  return length;
}

// A call may start at the end of one step, and be waited for in the next. Steps repeat, so this one
// can as well begin with that call.
void BeginWithCallsInFlight(Step& step) {
  std::map<int64_t, size_t> positions;  // Of events, which are numbered through all steps.
  for (size_t at = 0; at < step.size(); ++at) {
    if (const auto* record = std::get_if<Record>(&step[at].what)) positions[record->event] = at;
    if (const auto* call = std::get_if<Call>(&step[at].what)) positions[call->event] = at;
  }
  // Messages are matched with other stages' by their order, which must stay.
  size_t earliest = 0, start = step.size();
  for (size_t at = 0; at < step.size(); ++at) {
    const auto* call = std::get_if<Call>(&step[at].what);
    if (call != nullptr && call->peer >= 0) earliest = at + 1;
  }
  for (Entry& entry : step) {
    auto* wait = std::get_if<Wait>(&entry.what);
    if (wait == nullptr || positions.contains(wait->event)) continue;
    const auto twin = positions.find(wait->event + std::ssize(positions));
    if (twin == positions.end() || twin->second < earliest ||
        !std::holds_alternative<Call>(step[twin->second].what))
      continue;
    wait->event = twin->first;
    start = std::min(start, twin->second);
  }
  std::rotate(step.begin(), step.begin() + static_cast<int64_t>(start), step.end());
}

}  // namespace

Trace ParseTrace(int rank, std::string_view text) {
  const Json json = Json::parse(text);
  Trace trace{.rank = rank,
              .peak_allocated = json.at("peak_allocated"),
              .peak_reserved = json.at("peak_reserved"),
              .has_run_out = json.at("has_run_out"),
              .has_joined = json.at("has_joined"),
              .is_unsteady = json.at("is_unsteady"),
              .step_count = json.at("step_count")};
  json.at("in_use_after_steps").get_to(trace.in_use_after_steps);
  json.at("groups").get_to(trace.groups);
  json.at("made_up").get_to(trace.made_up);
  json.at("notes").get_to(trace.notes);
  for (const Json& row : json.at("blocks"))
    trace.blocks.push_back({row.at(0), row.at(1), row.at(2), row.at(3), row.at(4), row.at(5)});
  for (const Json& row : json.at("phases"))
    trace.phases.push_back({row.at(0), row.at(1), row.at(2)});
  std::vector<Step> steps;
  for (const Json& rows : json.at("steps")) {
    Step& step = steps.emplace_back();
    for (const Json& row : rows) step.push_back(ParseEntry(row));
  }
  std::ranges::sort(steps, {}, LengthOf);
  if (!steps.empty()) trace.step = std::move(steps[(steps.size() - 1) / 2]);
  BeginWithCallsInFlight(trace.step);
  return trace;
}

bool HasStagesInsideModel(const Trace& first) {
  int surplus = 0;
  for (const Entry& entry : first.step) {
    const auto* call = std::get_if<Call>(&entry.what);
    if (call != nullptr && call->peer >= 0 && call->pass == "forward")
      surplus += call->operation == "send" ? 1 : -1;
  }
  return surplus != 0;
}

std::set<int> NeighbourStages(const Trace& trace, bool has_stages_inside_model) {
  std::set<int> peers;
  for (const Entry& entry : trace.step) {
    const auto* call = std::get_if<Call>(&entry.what);
    if (call != nullptr && call->peer >= 0 && (call->pass.empty() || has_stages_inside_model))
      peers.insert(call->peer);
  }
  return peers;
}

}  // namespace heddle::forecast
