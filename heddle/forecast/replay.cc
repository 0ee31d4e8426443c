#include "heddle/forecast/replay.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "heddle/forecast/kernel_time.h"

namespace heddle::forecast {
namespace {

// A time, and the call that has made it so late.
struct Moment {
  double seconds = 0;
  const Call* cause = nullptr;
  double most_blame = 0;  // Beyond this, the cause has only waited for another stage.
};

// One call of a group, or one message, as the ranks that take part have come to it.
struct Meeting {
  struct Arrival {
    size_t player;
    const Call* call;
    double ready;
  };

  size_t expected = 0;
  std::vector<Arrival> arrivals;
};

struct Player {
  const Trace* trace;
  size_t next = 0;
  double host = 0;
  int64_t main_stream = 0;
  std::map<int64_t, Moment> streams;
  std::map<int64_t, Moment> events;
  std::map<const Call*, size_t> meetings;
  std::map<int64_t, size_t> unfinished;  // The meeting of each call's event.
  std::map<std::string, double> lanes;   // NCCL runs the calls of a communicator one by one.
};

class Replayer {
 public:
  Replayer(const std::vector<const Trace*>& traces, const Conditions& conditions)
      : conditions_(conditions), result_{.ranks = std::vector<Replayed::Rank>(traces.size())} {
    for (const Trace* trace : traces) players_.push_back({trace});
    MatchCalls();
    for (Player& player : players_) player.main_stream = BusiestStream(player.trace->step);
  }

  Replayed Run() && {
    while (true) {
      bool has_moved = false;
      for (size_t index = 0; index < players_.size(); ++index) has_moved |= Advance(index);
      if (has_moved) continue;
      // A step may be cut at another call on each rank, and then the partner never comes.
      const auto stuck =
          std::ranges::find_if(players_, [](const Player& one) { return !one.unfinished.empty(); });
      if (stuck == players_.end()) break;
      Meeting& meeting = meetings_[stuck->unfinished.begin()->second];
      meeting.expected = 0;
      Hold(meeting);
    }
    for (const Player& player : players_)
      result_.seconds = std::max(result_.seconds, Latest(player).seconds);
    return std::move(result_);
  }

 private:
  double Seconds(const Entry& entry) const {
    double seconds = 0;
    if (const auto* measured = std::get_if<Measured>(&entry.what)) seconds = measured->seconds;
    if (const auto* kernel = std::get_if<Kernel>(&entry.what))
      seconds = KernelSeconds(*kernel, *conditions_.gpu);
    return seconds * conditions_.slowdown;
  }

  int64_t BusiestStream(const Step& step) const {
    std::map<int64_t, double> work{{0, 0}};
    for (const Entry& entry : step) work[entry.stream] += Seconds(entry);
    return std::ranges::max_element(work, {}, [](const auto& pair) { return pair.second; })->first;
  }

  // Its group, or the sender and the receiver.
  static std::vector<int> RanksOf(const Trace& trace, const Call& call) {
    if (call.peer < 0) return trace.groups.at(call.group);
    return call.operation == "send" ? std::vector{trace.rank, call.peer}
                                    : std::vector{call.peer, trace.rank};
  }

  void MatchCalls() {
    using Route = std::pair<bool, std::vector<int>>;
    std::map<Route, std::vector<size_t>> routes;
    for (Player& player : players_) {
      std::map<const std::vector<size_t>*, size_t> counts;
      for (const Entry& entry : player.trace->step) {
        const auto* call = std::get_if<Call>(&entry.what);
        if (call == nullptr) continue;
        std::vector<size_t>& known = routes[{call->peer >= 0, RanksOf(*player.trace, *call)}];
        const size_t count = counts[&known]++;
        if (count == known.size()) {
          known.push_back(meetings_.size());
          meetings_.emplace_back();
        }
        player.meetings[call] = known[count];
        ++meetings_[known[count]].expected;
      }
    }
  }

  // Plays until the rank needs a call that another has not come to. Returns whether it has moved.
  bool Advance(size_t index) {
    Player& player = players_[index];
    const size_t first = player.next;
    const Step& step = player.trace->step;
    for (; player.next < step.size() && Play(index, step[player.next]); ++player.next)
      player.host += HostSeconds(step[player.next]) * conditions_.host_share * conditions_.slowdown;
    return player.next > first;
  }

  bool Play(size_t index, const Entry& entry) {
    Player& player = players_[index];
    Moment& stream = player.streams[entry.stream];
    if (player.host > stream.seconds) stream = {player.host};
    if (const auto* record = std::get_if<Record>(&entry.what)) {
      player.events[record->event] = stream;
    } else if (const auto* wait = std::get_if<Wait>(&entry.what)) {
      if (player.unfinished.contains(wait->event)) return false;
      Delay(index, entry.stream, player.events[wait->event]);
    } else if (std::holds_alternative<Synchronize>(entry.what)) {
      if (!player.unfinished.empty()) return false;
      Delay(index, player.main_stream, Latest(player));
      player.host = Latest(player).seconds;
    } else if (const auto* call = std::get_if<Call>(&entry.what)) {
      Arrive(index, *call, stream.seconds);
    } else {
      Work(index, entry);
    }
    return true;
  }

  void Work(size_t index, const Entry& entry) {
    Player& player = players_[index];
    const auto* kernel = std::get_if<Kernel>(&entry.what);
    Moment& stream = player.streams[entry.stream];
    const double start = std::exchange(stream.seconds, stream.seconds + Seconds(entry));
    if (entry.stream == player.main_stream) stream.cause = nullptr;

    if (kernel != nullptr && kernel->kind == "to_host")
      player.host = std::max(player.host, stream.seconds);
    if (!conditions_.keeps_spans) return;
    result_.spans.push_back({.category = kernel != nullptr ? "modelled" : "measured",
                             .name = kernel != nullptr ? kernel->name : "compute",
                             .track = fmt::format("stream {}", entry.stream),
                             .process = player.trace->rank,
                             .start = start,
                             .end = stream.seconds});
  }

  void Delay(size_t index, int64_t id, const Moment& until) {
    Moment& stream = players_[index].streams[id];
    const double delay = until.seconds - stream.seconds;
    if (delay <= 0) return;
    if (id == players_[index].main_stream && until.cause != nullptr) {
      result_.ranks[index].exposed[{until.cause->operation, until.cause->site}] +=
          std::min(delay, until.most_blame);
    }
    stream = until;
  }

  static Moment Latest(const Player& player) {
    Moment latest{player.host};
    for (const auto* all : {&player.streams, &player.events}) {
      for (const auto& [id, moment] : *all) {
        if (moment.seconds > latest.seconds) latest = moment;
      }
    }
    return latest;
  }

  void Arrive(size_t index, const Call& call, double ready) {
    Player& player = players_[index];
    const size_t number = player.meetings.at(&call);
    Meeting& meeting = meetings_[number];
    meeting.arrivals.push_back({index, &call, ready});
    player.unfinished[call.event] = number;
    // A stage's stream does not wait for the next stage to ask for what it has sent.
    if (call.operation == "send") Finish(meeting.arrivals.back(), ready, /*is_shared=*/false);
    if (meeting.arrivals.size() >= meeting.expected) Hold(meeting);
  }

  void Hold(const Meeting& meeting) {
    double start = 0;
    for (const Meeting::Arrival& arrival : meeting.arrivals) start = std::max(start, arrival.ready);
    for (const Meeting::Arrival& arrival : meeting.arrivals) {
      if (players_[arrival.player].unfinished.contains(arrival.call->event))
        Finish(arrival, start, meeting.arrivals.size() > 1);
    }
  }

  void Finish(const Meeting::Arrival& arrival, double earliest, bool is_shared) {
    Player& player = players_[arrival.player];
    const Call& call = *arrival.call;
    const std::vector<int> ranks = RanksOf(*player.trace, call);
    const double seconds =
        conditions_.links ? CallSeconds(call, ranks, conditions_.ranks_per_node, *conditions_.links)
                          : 0;
    const std::string lane = call.peer >= 0
                                 ? fmt::format("{}, rank {}", call.operation, call.peer)
                                 : fmt::format("group {} of {} ranks", call.group, ranks.size());
    const double start = std::max(earliest, player.lanes[lane]);
    player.lanes[lane] = start + seconds;
    player.events[call.event] = {start + seconds, &call, is_shared ? seconds : start + seconds};
    player.unfinished.erase(call.event);
    result_.ranks[arrival.player].call_seconds += seconds;
    if (!conditions_.keeps_spans) return;
    result_.spans.push_back({.category = "modelled",
                             .name = call.operation,
                             .detail = fmt::format("{:.0f} bytes, at {}", call.bytes, call.site),
                             .track = lane,
                             .order = 1,
                             .process = player.trace->rank,
                             .start = start,
                             .end = start + seconds});
  }

  const Conditions& conditions_;
  std::vector<Player> players_;
  std::vector<Meeting> meetings_;
  Replayed result_;
};

}  // namespace

Replayed Replay(const std::vector<const Trace*>& traces, const Conditions& conditions) {
  return Replayer(traces, conditions).Run();
}

}  // namespace heddle::forecast
