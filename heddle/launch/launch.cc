// The launcher's loop. Each rank has a channel, on which it sends these messages:
//   ["hello", rank, ranks]      from a spawned process; the reply is [board, folder, records]
//   ["device", kind, notice]    what stands for the script's GPUs
//   ["refuse", reason]          the job cannot be run as asked
//   ["notice", text]
//   ["warning", packed fault]
//   ["coincidence", ...]        as a sample, of something that is suspicious if all report it
//   ["fault", kind, headline, what, site, what, site...], or the same as a "suspicion"
//   ["failure", how, site]      an exception has ended the script
//   ["untested", reason]        that exception is heddle's doing
//   ["joined"]                  it uses a process group
//   ["recorded"]                a module's result is on disk
//   ["call", signature, site, bytes, start, end]
//   ["sample", topic, ranks, kind, headline, value, site, is always a fault]

#include "heddle/launch/launch.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <list>

#include "heddle/core/error.h"
#include "heddle/core/files.h"
#include "heddle/job/analysis.h"
#include "heddle/launch/board/packed_fault.h"
#include "heddle/launch/board/signature.h"
#include "heddle/launch/board/snapshot.h"
#include "heddle/launch/call_log.h"
#include "heddle/launch/evidence.h"
#include "heddle/launch/fork_servers.h"
#include "heddle/launch/rank_findings.h"
#include "heddle/launch/rank_process.h"
#include "heddle/launch/recording_folder.h"
#include "heddle/launch/setup.h"
#include "heddle/launch/spawned_ranks.h"

namespace heddle::launch {
namespace {

constexpr int kPollMilliseconds = 20;
// How long the rest may go on after a rank is killed, after one fails, and after a signal to end.
constexpr double kSecondsAfterCrash = 0.3;
constexpr double kSecondsAfterFailure = 5;
constexpr double kSecondsAfterSignal = 30;
// A sample that is still on its way may be the cause of a fault that has overtaken it.
constexpr double kSecondsForLastMessages = 0.2;
// One talkative rank must not keep the launcher from the others.
constexpr int kMostMessagesInARow = 4096;
// Each rank takes up to five, and the rest is room for the launcher's own.
constexpr rlim_t kDescriptorsPerRank = 8;

RankEnd EndOf(const ExitStatus& status) {
  if (status.ok()) return RankEnd::kClean;
  return status.signal != 0 && !status.timed_out ? RankEnd::kKilled : RankEnd::kFailed;
}

class Launcher {
 public:
  Launcher(const Options& options, Progress& progress)
      : options_(options),
        progress_(progress),
        files_(FilesOf(options)),
        board_(std::in_place, options.ranks, options.waivers),
        servers_(InterpreterFor(options), Preloads(), options.spawns ? 1 : options.ranks),
        call_log_(!options.trace.empty()),
        report_{.ranks = options.ranks},
        findings_(options.strict, progress, report_.warnings) {
    for (const std::string& module : servers_.left_out_for_cuda())
      Notice(fmt::format("importing {} starts CUDA, so each rank imports it anew", module));
    if (!options.record.empty()) recording_.emplace(options.record, options.ranks, files_);
    if (options.spawns) {
      spawned_.emplace(scratch_.path());
      processes_.emplace_back(kNoRank, servers_.OpenLane(0));
    }
    for (int rank = 0; rank < options.ranks && !options.spawns; ++rank)
      processes_.emplace_back(rank, servers_.OpenLane(rank));
    const Path recording = recording_ ? recording_->target() : Path();
    for (RankProcess& process : processes_) {
      process.Start(options, PreludeFor(options, process.rank, board_->address(), scratch_.path(),
                                        recording));
    }
    signals_ = options.take_signals();
  }

  Report Run() {
    WatchRanks();
    DecideOutcome();
    if (recording_ && !recording_->is_usable() && recording_->has_earlier_one())
      Notice(fmt::format("{} still holds the earlier recording", options_.record.string()));
    if (!report_.untested)
      report_.untested = WhyUntested(
          options_, report_,
          {.has_joined = has_joined_,
           .has_compared_replicas = findings_.values().HasCompared(job::FaultKind::kDrift),
           .has_recorded = recording_ && recording_->is_usable()});
    for (RankProcess& process : processes_) {
      process.script.reset();
      for (Relay& relay : process.relays) relay.Pump(/*at_end=*/true);
    }
    if (options_.summary) report_.collectives = call_log_.Summary();
    if (!options_.trace.empty()) files_.Write(options_.trace, call_log_.Trace());
    if (call_log_.is_trace_full())
      Notice(fmt::format("the trace holds only the first {} calls", CallLog::kMostSpans));
    return std::move(report_);
  }

 private:
  void Notice(const std::string& text) { progress_.Notice("heddle: " + text); }

  // Returns when every rank has ended, the job has a fault, or the ranks' time is up.
  void WatchRanks() {
    const auto has_ended = [](const RankProcess& process) { return process.status.has_value(); };
    while (!std::ranges::all_of(processes_, has_ended) && !deadline_.expired() &&
           !board_->has_fault()) {
      if (!Poll() && spawned_) spawned_->NoteDeaths(*board_);
      if (const auto fault = findings_.values().FirstFault(/*now=*/false)) board_->Raise(*fault);
    }
    const Deadline last_messages = Deadline::After(kSecondsForLastMessages);
    while (Poll()) {
      if (last_messages.expired()) break;
    }
  }

  // Returns whether anything happened.
  bool Poll() {
    std::vector<pollfd> polled{{signals_, POLLIN}};
    for (RankProcess& process : processes_) {
      polled.push_back({process.channel ? process.channel->descriptor() : -1, POLLIN});
      polled.push_back({process.status ? -1 : process.lane.descriptor(), POLLIN});
      for (Relay& relay : process.relays) polled.push_back({relay.pipe().read_end(), POLLIN});
    }
    if (spawned_) {
      for (const Connection& member : spawned_->members())
        polled.push_back({member.channel ? member.channel->descriptor() : -1, POLLIN});
      polled.push_back({spawned_->listener(), POLLIN});
    }
    if (poll(polled.data(), polled.size(), kPollMilliseconds) <= 0) return false;
    auto next = polled.begin();
    const auto next_is_ready = [&] { return (next++)->revents != 0; };
    if (unsigned char signal = 0; next_is_ready() && read(signals_, &signal, 1) == 1)
      ForwardSignal(signal);
    for (RankProcess& process : processes_) {
      if (next_is_ready()) ReadMessages(process);
      if (next_is_ready()) HandleExit(process);
      for (Relay& relay : process.relays) {
        if (next_is_ready()) relay.Pump(/*at_end=*/false);
      }
    }
    if (spawned_) {
      for (Connection& member : spawned_->members()) {
        if (next_is_ready()) ReadMessages(member);
      }
      if (next_is_ready()) spawned_->Accept();
    }
    return true;
  }

  void ForwardSignal(int signal) {
    const bool ends = signal != SIGUSR1 && signal != SIGUSR2;
    for (RankProcess& process : processes_) {
      if (!process.status) kill(ends ? -process.script->pid() : process.script->pid(), signal);
    }
    if (!ends) return;
    EndWithin(ending_signal_ != 0 ? 0 : kSecondsAfterSignal);
    ending_signal_ = signal;
  }

  void EndWithin(double seconds) {
    deadline_ = Deadline::After(std::min(seconds, deadline_.seconds_left()));
  }

  void ReadMessages(Connection& process) {
    for (int count = 0; count < kMostMessagesInARow && process.channel; ++count) {
      if (WaitReadable({process.channel->descriptor()}, Deadline::After(0)) != 0) return;
      if (const std::optional<Channel::Message> message = process.channel->Receive()) {
        HandleMessage(process, message->fields);
      } else {
        process.channel.reset();
      }
    }
  }

  void Admit(Connection& process, int rank, int ranks) {
    if (spawned_->Admit(process, rank, ranks)) board_.emplace(ranks, options_.waivers);
    const bool records = spawned_->jobs() == 1 && ranks == options_.ranks;
    process.channel->Send({board_->address(), spawned_->folder(), records ? "1" : ""});
  }

  void HandleMessage(Connection& process, const std::vector<std::string>& fields) {
    const std::string& type = fields.at(0);
    if (type == "call") {
      job::Call call = ParseSignature(fields.at(1));
      call.rank = process.rank;
      call.site = fields.at(2);
      call_log_.Add(call, {.bytes = std::stoll(fields.at(3)),
                           .start = std::stod(fields.at(4)),
                           .end = std::stod(fields.at(5))});
    } else if (type == "sample" || type == "coincidence") {
      findings_.AddSample(*board_, process.rank, fields);
    } else if (type == "fault" || type == "suspicion") {
      findings_.Add(*board_, process.rank, fields);
    } else if (type == "warning") {
      findings_.Warn(UnpackFault(fields.at(1)));
    } else if (type == "failure") {
      process.exception = {process.rank, fields.at(1), fields.at(2)};
    } else if (type == "untested") {
      if (!report_.untested) report_.untested = fields.at(1);
    } else if (type == "hello") {
      Admit(process, std::stoi(fields.at(1)), std::stoi(fields.at(2)));
    } else if (type == "joined") {
      has_joined_ = true;
    } else if (type == "recorded") {
      recording_->NoteUsable();
    } else if (type == "notice") {
      Notice(fields.at(1));
    } else if (type == "refuse") {
      throw UsageError(fields.at(1));
    } else if (type == "device" && report_.device.empty()) {
      report_.device = fields.at(1);
      if (!fields.at(2).empty()) Notice(fields.at(2));
    }
  }

  void HandleExit(RankProcess& process) {
    ReadMessages(process);
    const ExitStatus status = process.script->Finish(Deadline::After(1));
    process.status = status;
    progress_.Detail(fmt::format("heddle: rank {} {}", process.rank, status.Describe()));
    if (process.rank != kNoRank) board_->NoteEnd(process.rank, EndOf(status), status.Describe());
    if (status.ok()) return;
    if (report_.status.ok()) report_.status = status;
    if (ending_signal_ == 0)
      EndWithin(status.signal != 0 ? kSecondsAfterCrash : kSecondsAfterFailure);
  }

  void DecideOutcome() {
    std::vector<int> crashed;
    std::vector<int> cut_short;
    std::vector<job::Activity> exceptions;
    for (const RankProcess& process : processes_) {
      if (!process.status) cut_short.push_back(process.rank);
      if (process.rank == kNoRank) continue;
      if (process.exception) exceptions.push_back(*process.exception);
      if (process.exception || (process.status && process.status->signal != 0))
        crashed.push_back(process.rank);
    }
    // A script that ends well has dealt with its ranks' failures.
    if (spawned_ && !report_.status.ok()) {
      for (const Connection& member : spawned_->members()) {
        if (member.exception) exceptions.push_back(*member.exception);
        if (member.exception) crashed.push_back(member.rank);
      }
    }
    if (ending_signal_ != 0) {
      if (!cut_short.empty()) report_.status = {.signal = ending_signal_};
      return;
    }
    report_.fault = findings_.values().FirstFault(/*now=*/true);
    if (!report_.fault) report_.fault = board_->fault();
    // The other ranks then wait for the one that heddle has let down.
    if (report_.untested && report_.fault && report_.fault->kind == job::FaultKind::kCrash)
      report_.fault.reset();
    if (report_.fault) report_.untested.reset();
    if (report_.fault || report_.untested) return;
    // What fails on every rank is the script's own failure, and no fault among ranks.
    if (std::ssize(exceptions) == board_->ranks()) {
      if (exceptions.size() > 1) Notice("every rank failed:" + job::ListActivities(exceptions));
    } else if (!crashed.empty()) {
      report_.fault = job::DescribeCrash(TakeSnapshot(*board_), crashed);
    } else if (!cut_short.empty()) {
      Notice(fmt::format("a rank {}, so {} had to end too", report_.status.Describe(),
                         job::NameRanks(cut_short)));
    }
  }

  const Options& options_;
  Progress& progress_;
  RunFiles files_;
  ScratchFolder scratch_;
  std::optional<RecordingFolder> recording_;
  std::optional<Board> board_;  // It is replaced for each job that a script spawns.
  std::optional<SpawnedRanks> spawned_;
  ForkServers servers_;
  std::list<RankProcess> processes_;
  CallLog call_log_;
  Report report_;
  RankFindings findings_;
  Deadline deadline_ = Deadline::Never();
  bool has_joined_ = false;
  int signals_ = -1;
  int ending_signal_ = 0;
};

void RaiseDescriptorLimit(int ranks) {
  rlimit files{};
  if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  files.rlim_cur = std::clamp(kDescriptorsPerRank * ranks, files.rlim_cur, files.rlim_max);
  setrlimit(RLIMIT_NOFILE, &files);
}

}  // namespace

Report Run(const Options& options, Progress& progress) {
  RaiseDescriptorLimit(options.ranks);
  return Launcher(options, progress).Run();
}

}  // namespace heddle::launch
