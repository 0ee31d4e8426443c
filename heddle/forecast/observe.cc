// Ranks take turns, so that each has the GPU to itself. A rank sends ["step", number] as each step
// begins, and ends its turn with one of these:
//   ["wait", sender, file]              it needs that rank's message; any reply lets it go on
//   ["done"]                            its trace is written
//   ["out_of_memory", site, had room]
//   ["untested", reason]
//   ["refuse", reason]                  the job cannot be run as asked

#include "heddle/forecast/observe.h"

#include <fmt/format.h>

#include <algorithm>
#include <list>

#include "heddle/core/error.h"
#include "heddle/core/text.h"
#include "heddle/launch/setup.h"

namespace heddle::forecast {
namespace {

constexpr double kImportSeconds = 300;
constexpr size_t kMostKinds = 32;
constexpr size_t kLinesOfOutput = 25;

struct RankProcess {
  RankProcess(int own, Channel connection) : rank(own), lane(std::move(connection)) {}

  int rank;
  Channel lane;
  std::optional<Channel> channel;
  std::optional<pyhost::Script> script;  // Until its trace is read.
  int sender = -1;                       // Of the file that it waits for.
  Path awaited;
};

class Scheduler {
 public:
  Scheduler(const Options& options, const Cluster& cluster, bool is_measured, pyhost::Host& host,
            const Confinement& confinement, Progress& progress)
      : options_(options),
        cluster_(cluster),
        host_(host),
        confinement_(confinement),
        progress_(progress),
        folder_(confinement.scratch()),
        result_{.is_measured = is_measured} {}

  Observation Run() && {
    while (!result_.untested && !result_.exhausted_at) {
      RankProcess* next = ChooseNext();
      if (next == nullptr) break;
      TakeTurn(*next);
    }
    if (!wanted_.empty() && processes_.size() == kMostKinds) {
      result_.notes.push_back(
          fmt::format("Only {} ranks were run. The others that they exchange messages with are "
                      "taken to be like them.",
                      kMostKinds));
    }
    std::ranges::sort(result_.traces, {}, &Trace::rank);
    return std::move(result_);
  }

 private:
  RankProcess* ChooseNext() {
    RankProcess* waiting = nullptr;
    for (RankProcess& process : processes_) {
      std::erase(wanted_, process.rank);
      if (!process.script) continue;
      if (std::filesystem::exists(process.awaited)) return Resume(process);
      if (waiting == nullptr || HasEnded(process.sender)) waiting = &process;
    }
    if (waiting != nullptr && HasEnded(waiting->sender)) return Resume(*waiting);
    if (!wanted_.empty() && processes_.size() < kMostKinds) return Start(wanted_.front());
    return waiting != nullptr ? Resume(*waiting) : nullptr;
  }

  bool HasEnded(int rank) const {
    return std::ranges::count(result_.traces, rank, &Trace::rank) > 0;
  }

  static RankProcess* Resume(RankProcess& process) {
    process.channel->Send({"go"});
    return &process;
  }

  RankProcess* Start(int rank) {
    RankProcess& process = processes_.emplace_back(rank, host_.OpenLane());
    const std::string prelude = fmt::format(
        "{}from heddle._forecast.runner import Runner, Settings\n"
        "run = Runner(ATTACHED, Settings(rank={}, ranks={}, ranks_per_node={}, is_module={:d}, "
        "folder={}, is_measured={:d}, gpu_model={}, gpu_major={}, total_bytes={}, "
        "usable_bytes={})).run\n",
        pyhost::PackagePrelude(), rank, cluster_.ranks(), cluster_.ranks_per_node,
        options_.is_module, pyhost::Literal(folder_.path().string()), result_.is_measured,
        pyhost::Literal(cluster_.gpu->model), cluster_.gpu->major, cluster_.memory,
        std::max<int64_t>(cluster_.memory - cluster_.overhead(), 0));
    std::vector<std::string> argv{options_.script};
    argv.insert(argv.end(), options_.arguments.begin(), options_.arguments.end());
    auto [ours, theirs] = Channel::Pair();
    process.script.emplace(process.lane, std::filesystem::current_path(), argv, prelude,
                           std::vector{theirs.descriptor()}, confinement_.SandboxOf(0));
    process.channel = std::move(ours);
    ShowStatus(rank, "setting up");
    return &process;
  }

  void ShowStatus(int rank, std::string_view step) {
    progress_.Status(fmt::format("rank {} of {} {}: {}", rank, cluster_.ranks(),
                                 result_.is_measured ? "on the GPU" : "in a dry run", step));
  }

  void TakeTurn(RankProcess& process) {
    while (!HandleMessage(process)) continue;
  }

  // Returns whether the rank's turn is over.
  bool HandleMessage(RankProcess& process) {
    const Child::Wake wake =
        process.script->Await(Deadline::After(options_.timeout), process.channel->descriptor());
    if (wake == Child::Wake::kDeadline) {
      Fail(process, fmt::format("rank {} did not get through a step within {:g} s. It may wait for "
                                "other ranks outside torch.distributed; --timeout allows more",
                                process.rank, options_.timeout));
      return true;
    }
    const std::optional<Channel::Message> message =
        wake == Child::Wake::kReadable ? process.channel->Receive() : std::nullopt;
    if (!message) {
      const ExitStatus status = process.script->Finish(Deadline::After(1));
      Fail(process,
           fmt::format("rank {} {} before its steps repeated", process.rank, status.Describe()));
      return true;
    }
    const std::vector<std::string>& fields = message->fields;
    if (fields.at(0) == "step") {
      ShowStatus(process.rank, "step " + fields.at(1));
      return false;
    }
    if (fields[0] == "wait") {
      process.sender = std::stoi(fields.at(1));
      process.awaited = folder_ / fields.at(2);
      wanted_.push_back(process.sender);
    } else if (fields[0] == "done") {
      Collect(process);
    } else if (fields[0] == "out_of_memory") {
      result_.exhausted_at = fields.at(1);
      result_.had_room = fields.at(2) == "1";
    } else if (fields[0] == "untested") {
      Fail(process, fields.at(1));
    } else {
      throw UsageError(fields.at(1));
    }
    return true;
  }

  static std::string TakeOutput(RankProcess& process) {
    process.script->output().Drain();
    return std::string(Trim(process.script->output().Take()));
  }

  void Fail(RankProcess& process, const std::string& reason) {
    if (const std::string output = TakeOutput(process); !output.empty())
      progress_.Notice(LastLines(output, kLinesOfOutput));
    result_.untested = reason;
  }

  void Collect(RankProcess& process) {
    progress_.Detail(TakeOutput(process));
    process.script.reset();
    const Path file = folder_ / fmt::format("rank{}/trace.json", process.rank);
    const Trace& trace = result_.traces.emplace_back(ParseTrace(process.rank, ReadFile(file)));
    if (trace.rank == 0) has_stages_inside_model_ = HasStagesInsideModel(trace);
    for (const Trace& one : result_.traces) {
      for (const int peer : NeighbourStages(one, has_stages_inside_model_)) wanted_.push_back(peer);
    }
  }

  const Options& options_;
  const Cluster& cluster_;
  pyhost::Host& host_;
  const Confinement& confinement_;
  Progress& progress_;
  ScratchFolder folder_;
  std::list<RankProcess> processes_;
  std::vector<int> wanted_{0};
  bool has_stages_inside_model_ = false;
  Observation result_;
};

Path ProjectOf(const Options& options) {
  CacheFolder("cpu_gpus");  // A cache is writable only if it exists.
  return options.is_module ? std::filesystem::current_path()
                           : RealPath(options.script).parent_path();
}

}  // namespace

Interpreter::Interpreter(const Options& options, int nodes, bool hides_gpus, Progress& progress)
    : options_(options),
      progress_(progress),
      confinement_(options.confinement, ProjectOf(options), 1) {
  Command python = launch::InterpreterFor(
      {.ranks = nodes * options.ranks_per_node,
       .nodes = nodes,
       .script = options.script,
       .is_module = options.is_module,
       .python = options.python,
       .device = hides_gpus ? std::optional(DeviceKind::kCpu) : std::nullopt,
       // The confinement does not reach the servers that these would send made-up losses to.
       .environment = {{"WANDB_MODE", "disabled"},
                       {"NEPTUNE_MODE", "debug"},
                       {"COMET_START_ONLINE", "0"},
                       {"CLEARML_OFFLINE_MODE", "1"},
                       {"MLFLOW_TRACKING_URI", (confinement_.scratch() / "mlflow").string()}}});
  if (!confinement_.notice().empty()) progress.Notice("heddle: " + confinement_.notice());
  progress.Status("loading PyTorch");
  host_.emplace(confinement_.Confine(std::move(python), 0), launch::Preloads(),
                Deadline::After(kImportSeconds));
}

std::string Interpreter::FindGpu() {
  const Channel lane = host_->OpenLane();
  pyhost::Script probe(
      lane, std::filesystem::current_path(), {"probe"},
      pyhost::PackagePrelude() + "from heddle._forecast.runner import print_gpu as run\n", {},
      confinement_.SandboxOf(0));
  const bool has_answered = probe.Finish(Deadline::After(kImportSeconds)).ok();
  const std::string output = probe.output().Take();
  const size_t start = output.rfind("\nGPU ");
  if (!has_answered || start == std::string::npos)
    throw UsageError(
        fmt::format("{} cannot make a forecast: {}", options_.python, Trim(LastLines(output, 1))));
  return std::string(Trim(Split(output.substr(start + 5), "\n")[0]));
}

Observation Interpreter::Observe(const Cluster& cluster, bool is_measured) {
  return Scheduler(options_, cluster, is_measured, *host_, confinement_, progress_).Run();
}

}  // namespace heddle::forecast
