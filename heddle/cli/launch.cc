#include "heddle/launch/launch.h"

#include <unistd.h>

#include <csignal>
#include <fstream>
#include <iostream>

#include "heddle/cli/command.h"
#include "heddle/core/error.h"
#include "heddle/core/files.h"
#include "heddle/core/interrupt.h"
#include "heddle/core/machine.h"
#include "heddle/core/shape.h"
#include "heddle/core/sizes.h"
#include "heddle/core/text.h"
#include "heddle/launch/board/board.h"

namespace heddle::cli {
namespace {

using Text = const std::string&;

int ParseRanks(Text text) {
  if (text == "gpu" && CudaDeviceCount() == 0) throw UsageError("-n gpu: " + WhyNoCuda());
  if (text == "gpu" || (text == "auto" && CudaDeviceCount() > 0)) return CudaDeviceCount();
  if (text == "cpu" || text == "auto") return UsableCores();
  const int64_t ranks = ParseInteger(text, "-n");
  if (ranks < 1 || ranks > launch::Board::kMostRanks)
    throw UsageError("-n must be from 1 to " + std::to_string(launch::Board::kMostRanks));
  return static_cast<int>(ranks);
}

// An elastic job, with MIN:MAX, gets all of its nodes.
int ParseNodes(Text text) {
  const int64_t nodes = ParseInteger(Split(text, ":").back(), "--nnodes");
  if (nodes < 1 || nodes > launch::Board::kMostRanks)
    throw UsageError("--nnodes must be from 1 to " + std::to_string(launch::Board::kMostRanks));
  return static_cast<int>(nodes);
}

// Ranks are Python processes, so the only programs that can be served are Python scripts.
std::string FindPythonProgram(Text name) {
  const std::optional<Path> program = FindProgram(name);
  if (!program) throw UsageError("--no-python: there is no program " + name);
  std::string first_line;
  std::getline(std::ifstream(*program), first_line);
  if (!first_line.starts_with("#!") || first_line.find("python") == std::string::npos) {
    throw UsageError("--no-python: " + name +
                     " is no Python script, so heddle cannot give it logical GPUs. Name the script "
                     "that it starts");
  }
  return *program;
}

// The flags as they were given. `options.ranks` is that of one node.
struct Flags {
  launch::Options options;
  bool is_program = false;
  bool asks_for_logs = false;

  launch::Options Resolve() const {
    launch::Options resolved = options;
    resolved.ranks *= options.nodes;
    if (is_program) resolved.script = FindPythonProgram(options.script);
    return resolved;
  }
};

std::vector<Option> TorchrunOptions(Flags& flags) {
  launch::Options& options = flags.options;
  const auto variable = [&options](const char* name) {
    return [&options, name](Text value) { options.environment[name] = value; };
  };
  const auto ignore = [](Text) {};
  return {
      {"--local-ranks-filter", "RANKS", "Show only these ranks' output on each node, as in 0,3",
       [&](Text text) {
         for (const int64_t rank : ParseShape(text))
           options.shown_ranks.insert(static_cast<int>(std::min<int64_t>(rank, 1 << 30)));
       }},
      {"-t,--tee", "STREAMS", "The same as --label, unless STREAMS is 0",
       [&](Text text) { options.label = text != "0"; }},
      {"--master-addr", "HOST", "Sets MASTER_ADDR", variable("MASTER_ADDR")},
      {"--master-port", "PORT", "Sets MASTER_PORT (default: a free one)", variable("MASTER_PORT")},
      {"--rdzv-id", "ID", "Sets TORCHELASTIC_RUN_ID", variable("TORCHELASTIC_RUN_ID")},
      {"--role", "NAME", "Sets ROLE_NAME", variable("ROLE_NAME")},
      {"--no-python", "", "The script is a Python program on PATH", Enable(flags.is_program)},
      {"--virtual-local-rank", "", "Each rank sees only its own GPU, and LOCAL_RANK is 0",
       Enable(options.has_virtual_local_rank)},
      {"--standalone,--run-path", "", "These have no effect", ignore, Option::Count::kRepeated},
      {"--node-rank,--rdzv-backend,--rdzv-endpoint,--rdzv-conf,--local-addr,--max-restarts,"
       "--monitor-interval,--start-method,--numa-binding,--signals-to-handle,--shutdown-timeout",
       "VALUE", "These have no effect: there is no rendezvous, and no restart", ignore,
       Option::Count::kRepeated},
      {"-r,--redirects,--log-dir,--logs-specs,--event-log-handler,--duplicate-stdout-filters,"
       "--duplicate-stderr-filters",
       "VALUE", "These have no effect: no log files are written",
       [&](Text) { flags.asks_for_logs = true; }, Option::Count::kRepeated}};
}

std::vector<Option> Options(Flags& flags) {
  launch::Options& options = flags.options;
  using Count = Option::Count;
  std::vector<Option> all{
      {"script", "FILE", "The job's script. The words after it are the script's arguments",
       Store(options.script), Count::kRequired},
      {"-n,--nproc-per-node", "N", "How many ranks each node has (default: 1)",
       [&](Text text) { options.ranks = ParseRanks(text); }},
      {"--nnodes", "K", "How many logical nodes, all on this host (default: 1)",
       [&](Text text) { options.nodes = ParseNodes(text); }},
      {"--spawns", "", "The script starts its own ranks, so run it once, as on a host with N GPUs",
       Enable(options.spawns)},
      {"-m,--module", "", "Run a module by its name, as python -m does", Enable(options.is_module)},
      PythonOption(options.python),
      {"--device", "cpu|cuda", "Where the script's GPU work runs (default: cuda if there is a GPU)",
       [&](Text text) { options.device = ParseDeviceKind(text); }},
      {"--memory", "SIZE", "The memory of each logical GPU, as in 80G",
       [&](Text text) {
         options.memory = ParseBytes(text, "--memory");
         if (options.memory <= 0) throw UsageError("--memory must be positive");
       }},
      {"--check", "NAMES", "Look for silent faults: nan, drift, dtensor, params, seeds or all",
       [&](Text text) {
         const std::vector<std::string> names{"nan", "drift", "dtensor", "params", "seeds", "all"};
         for (const std::string_view word : Split(text, ",")) {
           const size_t chosen = Choose(Trim(word), names, "--check");
           options.checks.insert(names[chosen]);
           if (names[chosen] == "all") options.checks.insert(names.begin(), names.end());
         }
       },
       Count::kRepeated},
      {"--sharded", "PATTERN",
       "Parameters that start equal but may drift apart, as in '*.experts.*'",
       Append(options.sharded), Count::kRepeated},
      {"--strict", "", "Treat warnings as faults", Enable(options.strict)},
      {"--ignore", "KIND[:FILE:LINE]", "Waive a finding, as in missing_wait:train.py:42",
       Append(options.waivers), Count::kRepeated},
      SecondsOption("--timeout", "How long a rank may keep others waiting (default: the script's)",
                    options.timeout),
      {"--record", "DIR", "Save each step, and what each module takes and gives, for heddle diff",
       Store(options.record)},
      {"--record-steps", "N", "Steps to record in full; the rest are summarised (default: 4)",
       [&](Text text) {
         options.record_steps = ParseInteger(text, "--record-steps");
         if (options.record_steps < 0) throw UsageError("--record-steps must not be negative");
       }},
      {"--record-only", "PATTERN", "Modules to record, as in 'layers.7*' (default: all)",
       Append(options.record_only), Count::kRepeated},
      {"--record-compiled", "", "Leave torch.compile on. Compiled modules are then not recorded",
       Enable(options.records_compiled)},
      {"--like", "RECORDING", "Start from that recording's weights and batches",
       Store(options.like)},
      {"--record-size", "SIZE", "Stop recording at this size (default: 8G)",
       [&](Text text) { options.record_bytes = ParseBytes(text, "--record-size"); }},
      {"--label", "", "Begin each line of output with its rank", Enable(options.label)},
      {"--summary", "", "End with a table of the collectives", Enable(options.summary)},
      {"--trace", "FILE", "Write the collectives as a Perfetto trace", Store(options.trace)}};
  const std::vector<Option> torchruns = TorchrunOptions(flags);
  all.insert(all.end(), torchruns.begin(), torchruns.end());
  return all;
}

int Run(const Flags& flags, Console& console) {
  launch::Options options = flags.Resolve();
  if (flags.asks_for_logs)
    console.progress().Notice(
        "heddle: no log files are written; all of the ranks' output is shown here");
  if (console.prints_json()) options.output = STDERR_FILENO;
  options.take_signals = [] {
    return DivertSignals({SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2});
  };
  const launch::Report report = launch::Run(options, console.progress());
  // Standard output is the job's.
  std::cerr << Printable(ToText(report));
  console.Report("", ToJson(report));
  if (report.fault) return kFaultFound;
  if (report.untested) return kUnableToTest;
  if (report.status.signal != 0) DieOf(report.status.signal);
  return report.status.code;
}

}  // namespace

Subcommand LaunchCommand() {
  const auto flags = std::make_shared<Flags>();
  return {.name = "launch",
          .summary =
              "Run a multi-GPU PyTorch job on one GPU or the CPU, and turn its hangs into errors",
          .examples = {"heddle launch -n 8 train.py --lr 3e-4",
                       "heddle launch -n 4 --check all --summary -m package.train"},
          .options = Options(*flags),
          .files = [flags] { return FilesOf(flags->Resolve()); },
          .run = [flags](Console& console) { return Run(*flags, console); },
          .pass_on = Append(flags->options.arguments),
          .passes_on_after_script = true};
}

}  // namespace heddle::cli
