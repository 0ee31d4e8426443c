#include "heddle/launch/launch.h"

#include <unistd.h>

#include <csignal>
#include <iostream>

#include "heddle/cli/command.h"
#include "heddle/core/error.h"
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

std::vector<Option> TorchrunOptions(launch::Options& options) {
  const auto variable = [&options](const char* name) {
    return [&options, name](Text value) { options.environment[name] = value; };
  };
  const auto ignore = [](Text) {};
  return {
      {"--local-ranks-filter", "RANKS", "Show only these ranks' output, as in 0,3",
       [&](Text text) {
         for (const int64_t rank : ParseShape(text))
           options.shown_ranks.insert(static_cast<int>(std::min<int64_t>(rank, 1 << 30)));
       }},
      {"--tee", "STREAMS", "As --label, unless 0", [&](Text text) { options.label = text != "0"; }},
      {"--master-addr", "HOST", "Sets MASTER_ADDR", variable("MASTER_ADDR")},
      {"--master-port", "PORT", "Sets MASTER_PORT (default: a free one)", variable("MASTER_PORT")},
      {"--rdzv-id", "ID", "Sets TORCHELASTIC_RUN_ID", variable("TORCHELASTIC_RUN_ID")},
      {"--role", "NAME", "Sets ROLE_NAME", variable("ROLE_NAME")},
      {"--nnodes", "1", "All ranks run on this host",
       [](Text text) {
         if (text != "1" && text != "1:1")
           throw UsageError("all ranks run on this host: drop --nnodes, and give -n their total");
       }},
      {"--standalone", "", "Has no effect", ignore},
      {"--node-rank,--rdzv-backend,--rdzv-endpoint,--rdzv-conf,--max-restarts,--monitor-interval",
       "VALUE", "These have no effect: there is no rendezvous, and no restart", ignore,
       Option::Count::kRepeated}};
}

std::vector<Option> Options(launch::Options& options) {
  using Count = Option::Count;
  std::vector<Option> all{
      {"script", "FILE", "The job; the words after it are its own", Store(options.script),
       Count::kRequired},
      {"-n,--nproc-per-node", "N", "How many ranks (default: 1)",
       [&](Text text) { options.ranks = ParseRanks(text); }},
      {"-m,--module", "", "The script is a module's name", Enable(options.is_module)},
      PythonOption(options.python),
      {"--device", "cpu|cuda", "What stands for the script's GPUs (default: cuda if there is one)",
       [&](Text text) { options.device = ParseDeviceKind(text); }},
      {"--check", "NAMES", "Look for silent faults: nan, drift, dtensor or all",
       [&](Text text) {
         const std::vector<std::string> names{"nan", "drift", "dtensor", "all"};
         for (const std::string_view word : Split(text, ",")) {
           const size_t chosen = Choose(Trim(word), names, "--check");
           options.checks.insert(names[chosen]);
           if (names[chosen] == "all") options.checks.insert(names.begin(), names.end());
         }
       },
       Count::kRepeated},
      {"--sharded", "PATTERN",
       "Parameters that start equal but are no replicas, as in '*.experts.*'",
       Append(options.sharded), Count::kRepeated},
      {"--strict", "", "A collective that comes from different lines is a fault",
       Enable(options.strict)},
      SecondsOption("--timeout", "How long a rank may keep others waiting (default: the script's)",
                    options.timeout),
      {"--record", "DIR", "Save what each module takes and gives, for heddle diff",
       Store(options.record)},
      {"--record-steps", "N", "Calls of the model to record (default: 4)",
       [&](Text text) {
         options.record_steps = ParseInteger(text, "--record-steps");
         if (options.record_steps < 1) throw UsageError("--record-steps must be positive");
       }},
      {"--record-only", "PATTERN", "Modules to record, as in 'layers.7*' (default: all)",
       Append(options.record_only), Count::kRepeated},
      {"--record-size", "SIZE", "Stop recording there (default: 8G)",
       [&](Text text) { options.record_bytes = ParseBytes(text, "--record-size"); }},
      {"--label", "", "Begin each line of output with its rank", Enable(options.label)},
      {"--summary", "", "End with a table of the collectives", Enable(options.summary)},
      {"--trace", "FILE", "Write the collectives as a Perfetto trace", Store(options.trace)}};
  const std::vector<Option> torchruns = TorchrunOptions(options);
  all.insert(all.end(), torchruns.begin(), torchruns.end());
  return all;
}

int Run(launch::Options& options, Console& console) {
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
  const auto options = std::make_shared<launch::Options>();
  return {.name = "launch",
          .summary = "Run a multi-GPU PyTorch job on what is here, and turn its hangs into errors",
          .examples = {"heddle launch -n 8 train.py --lr 3e-4",
                       "heddle launch -n 4 --check all --summary -m package.train"},
          .options = Options(*options),
          .files = [options] { return FilesOf(*options); },
          .run = [options](Console& console) { return Run(*options, console); },
          .pass_on = Append(options->arguments),
          .passes_on_after_script = true};
}

}  // namespace heddle::cli
