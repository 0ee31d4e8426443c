// The launcher's loop. Each rank has a channel, on which it sends:
//   ["device", kind, notice]        ["refuse", reason]        ["warning", packed fault]
//   ["failure", how, site]          an exception that ends it    ["notice", text]
//   ["joined"]                      ["recorded"], once a module's result is on disk
//   ["call", operation, description, site, bytes, start, end]
//   ["vote", topic, voters, kind, headline, value, site, is a confession]

#include "heddle/launch/launch.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <list>

#include "heddle/comm/board/verdict.h"
#include "heddle/comm/board/waits.h"
#include "heddle/core/error.h"
#include "heddle/core/files.h"
#include "heddle/core/text.h"
#include "heddle/launch/ballots.h"
#include "heddle/launch/ledger.h"
#include "heddle/launch/recording_folder.h"
#include "heddle/launch/relay.h"
#include "heddle/launch/setup.h"
#include "heddle/pyhost/host.h"

namespace heddle::launch {
namespace {

constexpr double kImportSeconds = 300;
constexpr int kPollMilliseconds = 20;
// How long the rest may go on after a rank is killed, after one fails, and after a signal to end.
constexpr double kSecondsAfterCrash = 0.3;
constexpr double kSecondsAfterFailure = 5;
constexpr double kSecondsAfterSignal = 30;

struct Rank {
  Rank(int own, Channel connection) : number(own), lane(std::move(connection)) {}

  int number;
  Channel lane;
  std::optional<Channel> channel;
  std::list<Relay> relays;
  std::optional<pyhost::Script> script;
  std::optional<ExitStatus> status;
  std::optional<comm::Attendance> exception;
};

class Job {
 public:
  Job(const Options& options, Progress& progress)
      : options_(options),
        progress_(progress),
        files_(FilesOf(options)),
        board_(options.ranks),
        host_(InterpreterFor(options), Preloads(), Deadline::After(kImportSeconds)),
        ledger_(!options.trace.empty()),
        report_{.ranks = options.ranks} {
    for (const std::string& module : host_.left_out_for_cuda())
      Notice(fmt::format("importing {} starts CUDA, so each rank imports it anew", module));
    if (!options.record.empty()) recording_.emplace(options.record, options.ranks, files_);
    for (int number = 0; number < options.ranks; ++number)
      ranks_.emplace_back(number, host_.OpenLane());
    for (Rank& rank : ranks_) Start(rank);
    signals_ = options.take_signals();
  }

  Report Run() {
    const auto has_ended = [](const Rank& rank) { return rank.status.has_value(); };
    while (!std::all_of(ranks_.begin(), ranks_.end(), has_ended) && !patience_.expired() &&
           !board_.has_fault()) {
      Poll(kPollMilliseconds);
      if (const auto dispute = ballots_.Dispute(/*now=*/false)) board_.Raise(*dispute);
    }
    // A vote that is still on its way may be the cause of a fault that has overtaken it.
    for (const Deadline soon = Deadline::After(0.2); Poll(kPollMilliseconds) && !soon.expired();) {
    }
    Judge();
    RequireEvidence();
    for (Rank& rank : ranks_) {
      rank.script.reset();
      for (Relay& relay : rank.relays) relay.Pump(/*at_end=*/true);
    }
    if (options_.summary) report_.collectives = ledger_.Summary();
    if (!options_.trace.empty()) files_.Write(options_.trace, ledger_.Trace());
    if (ledger_.is_trace_full())
      Notice(fmt::format("the trace holds only the first {} calls", Ledger::kMostSpans));
    return std::move(report_);
  }

 private:
  void Notice(const std::string& text) { progress_.Notice("heddle: " + text); }

  void Start(Rank& rank) {
    auto [ours, theirs] = Channel::Pair();
    const Descriptor nowhere(open("/dev/null", O_RDWR | O_CLOEXEC));
    const bool is_shown =
        options_.shown_ranks.empty() || options_.shown_ranks.contains(rank.number);
    std::vector<int> attached{fcntl(STDIN_FILENO, F_GETFD) < 0 ? nowhere.get() : STDIN_FILENO};
    for (int descriptor : {options_.output, STDERR_FILENO}) {
      if (!is_shown) descriptor = nowhere.get();
      if (is_shown && options_.label) {
        Relay& relay = rank.relays.emplace_back(fmt::format("[rank {}] ", rank.number), descriptor);
        descriptor = relay.pipe().write_end().get();
      }
      attached.push_back(descriptor);
    }
    attached.push_back(theirs.descriptor());
    std::vector<std::string> argv{options_.script};
    argv.insert(argv.end(), options_.arguments.begin(), options_.arguments.end());
    rank.script.emplace(rank.lane, std::filesystem::current_path(), argv,
                        PreludeFor(options_, rank.number, board_.address(), scratch_.path(),
                                   recording_ ? recording_->target() : Path()),
                        attached);
    for (Relay& relay : rank.relays) relay.pipe().write_end().Close();
    rank.channel = std::move(ours);
  }

  // Returns whether anything happened.
  bool Poll(int milliseconds) {
    std::vector<pollfd> polled{{signals_, POLLIN}};
    for (Rank& rank : ranks_) {
      polled.push_back({rank.channel ? rank.channel->descriptor() : -1, POLLIN});
      polled.push_back({rank.status ? -1 : rank.lane.descriptor(), POLLIN});
      for (Relay& relay : rank.relays) polled.push_back({relay.pipe().read_end(), POLLIN});
    }
    if (poll(polled.data(), polled.size(), milliseconds) <= 0) return false;
    auto next = polled.begin();
    const auto is_ready = [&] { return (next++)->revents != 0; };
    if (unsigned char signal = 0; is_ready() && read(signals_, &signal, 1) == 1) PassOn(signal);
    for (Rank& rank : ranks_) {
      if (is_ready()) Listen(rank);
      if (is_ready()) Bury(rank);
      for (Relay& relay : rank.relays) {
        if (is_ready()) relay.Pump(/*at_end=*/false);
      }
    }
    return true;
  }

  void PassOn(int signal) {
    const bool ends = signal != SIGUSR1 && signal != SIGUSR2;
    for (Rank& rank : ranks_) {
      if (!rank.status) kill(ends ? -rank.script->pid() : rank.script->pid(), signal);
    }
    if (!ends) return;
    Hurry(ending_signal_ != 0 ? 0 : kSecondsAfterSignal);
    ending_signal_ = signal;
  }

  void Hurry(double seconds) {
    patience_ = Deadline::After(std::min(seconds, patience_.seconds_left()));
  }

  void Listen(Rank& rank) {
    constexpr int kMostInARow = 4096;
    for (int count = 0; count < kMostInARow && rank.channel &&
                        WaitReadable({rank.channel->descriptor()}, Deadline::After(0)) == 0;
         ++count) {
      const std::optional<Channel::Message> message = rank.channel->Receive();
      message ? Hear(rank, message->fields) : rank.channel.reset();
    }
  }

  void Hear(Rank& rank, const std::vector<std::string>& fields) {
    const std::string& what = fields.at(0);
    if (what == "call") {
      ledger_.Add({rank.number, fields.at(1), fields.at(2), fields.at(3), std::stoll(fields.at(4)),
                   std::stod(fields.at(5)), std::stod(fields.at(6))});
    } else if (what == "vote") {
      ballots_.Cast({fields.at(1), std::stoi(fields.at(2)), fields.at(3), fields.at(4),
                     comm::Attendance{rank.number, fields.at(5), fields.at(6)},
                     fields.at(7) == "1"});
    } else if (what == "warning") {
      const JobFault& warning = report_.warnings.emplace_back(comm::UnpackFault(fields.at(1)));
      Notice("warning: " + warning.message);
    } else if (what == "failure") {
      rank.exception = {rank.number, fields.at(1), fields.at(2)};
    } else if (what == "joined") {
      has_joined_ = true;
    } else if (what == "recorded") {
      recording_->NoteUsable();
    } else if (what == "notice") {
      Notice(fields.at(1));
    } else if (what == "refuse") {
      throw UsageError(fields.at(1));
    } else if (what == "device" && report_.device.empty()) {
      report_.device = fields.at(1);
      if (!fields.at(2).empty()) Notice(fields.at(2));
    }
  }

  void Bury(Rank& rank) {
    Listen(rank);
    const ExitStatus status = *(rank.status = rank.script->Finish(Deadline::After(1)));
    progress_.Detail(fmt::format("heddle: rank {} {}", rank.number, status.Describe()));
    using End = comm::Seat::End;
    board_.NoteEnd(rank.number, status.ok() ? End::kClean : End::kFailed, status.Describe());
    if (status.ok()) return;
    if (report_.status.ok()) report_.status = status;
    if (ending_signal_ == 0) Hurry(status.signal != 0 ? kSecondsAfterCrash : kSecondsAfterFailure);
  }

  void Judge() {
    std::vector<int> crashed;
    std::vector<int> cut_short;
    std::vector<comm::Attendance> exceptions;
    for (const Rank& rank : ranks_) {
      if (!rank.status) cut_short.push_back(rank.number);
      if (rank.exception) exceptions.push_back(*rank.exception);
      if (rank.exception || (rank.status && rank.status->signal != 0))
        crashed.push_back(rank.number);
    }
    if (ending_signal_ != 0) {
      if (!cut_short.empty()) report_.status = {.signal = ending_signal_};
      return;
    }
    report_.fault = ballots_.Dispute(/*now=*/true);
    if (!report_.fault) report_.fault = board_.fault();
    if (report_.fault) return;
    // What fails on every rank is the script's own failure, and no fault among ranks.
    if (exceptions.size() == ranks_.size()) {
      if (ranks_.size() > 1) Notice("every rank failed:" + ListCalls(exceptions, comm::NameRanks));
    } else if (!crashed.empty()) {
      report_.fault = comm::WaitGraph(board_).DescribeFailure(crashed);
    } else if (!cut_short.empty()) {
      Notice(fmt::format("a rank {}, so {} had to end too", report_.status.Describe(),
                         comm::NameRanks(cut_short)));
    }
  }

  void RequireEvidence() {
    const bool ended_well = !report_.fault && report_.status.ok();
    if (recording_ && !recording_->is_usable()) {
      const std::string stale =
          fmt::format("{} still holds the earlier recording", options_.record.string());
      if (recording_->has_earlier_one()) Notice(stale);
      if (ended_well)
        report_.untested =
            "no module's result was recorded. Call an nn.Module, or widen --record-only or "
            "--record-size.";
    }
    const bool asks_for_drift =
        options_.checks.contains("drift") && !options_.checks.contains("all");
    if (ended_well && asks_for_drift && !ballots_.HasCompared("drift")) {
      report_.untested =
          "--check drift compared no replicas. It needs several ranks, a step of a "
          "torch.optim optimizer, and parameters that DDP or DTensor replicates or that start "
          "equal.";
    }
    if (!ended_well || options_.ranks == 1 || has_joined_) return;
    report_.untested = fmt::format(
        "none of the {} ranks joined a process group and used it, so they ran as separate programs "
        "and nothing between them was tested. Call torch.distributed.init_process_group in the "
        "script. A framework that sees no GPU may run as a single process; accelerate and Trainer "
        "use the ranks with cpu=True or use_cpu=True.",
        options_.ranks);
  }

  const Options& options_;
  Progress& progress_;
  RunFiles files_;
  ScratchFolder scratch_;
  std::optional<RecordingFolder> recording_;
  comm::Board board_;
  pyhost::Host host_;
  std::list<Rank> ranks_;
  Ballots ballots_;
  Ledger ledger_;
  Report report_;
  Deadline patience_ = Deadline::Never();
  bool has_joined_ = false;
  int signals_ = -1;
  int ending_signal_ = 0;
};

}  // namespace

Report Run(const Options& options, Progress& progress) {
  // Each rank takes up to five descriptors.
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = std::clamp<rlim_t>(8 * options.ranks, files.rlim_cur, files.rlim_max);
    setrlimit(RLIMIT_NOFILE, &files);
  }
  Job job(options, progress);
  return job.Run();
}

}  // namespace heddle::launch
