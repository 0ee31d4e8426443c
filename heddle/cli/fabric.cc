#include "heddle/fabric/fabric.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cmath>
#include <cstdio>

#include "heddle/cli/fabric.h"
#include "heddle/cli/watchdog.h"
#include "heddle/comm/processes.h"
#include "heddle/core/deadline.h"
#include "heddle/core/error.h"
#include "heddle/core/files.h"
#include "heddle/core/sizes.h"
#include "heddle/core/text.h"
#include "heddle/fabric/names.h"
#include "heddle/fabric/text.h"

namespace heddle::cli {
namespace {

using fabric::Report;

struct Arguments {
  fabric::Options options;
  bool list = false;
  bool json_only = false;
  int unit_power = 3;
  Path csv_output;
  FabricOutputs outputs;
  std::vector<std::string> notices;
};

// Rates in another unit, for the text alone.
std::string ResultText(fabric::Result result, int unit_power) {
  if (unit_power == 3 || result.is_latency) return fabric::ResultText(result);
  for (double& cell : result.cells) cell *= std::pow(1000, 3 - unit_power);
  return ReplaceAll(fabric::ResultText(result), " GB/s\n",
                    fmt::format(" {}B/s\n", "?KMGT"[unit_power]));
}

// Prints results as they come, and keeps the files up to date, so that they outlast a hang.
class Printer final : public fabric::Observer {
 public:
  Printer(const Arguments& arguments, Console& console, bool speaks)
      : arguments_(arguments),
        console_(console),
        speaks_(speaks),
        // A peer's watchdog is quicker, and tells more. This one is for a process that is alone.
        watchdog_(arguments.options.timeout.value_or(60) + 5) {}

  void Status(std::string_view line) override {
    if (speaks_) console_.progress().Status(line);
  }

  void Phase(const std::string& phase, double extra_seconds) override {
    watchdog_.Expect(phase, extra_seconds);
  }

  void Started(const Report& report) override {
    watchdog_.Rest();
    if (!speaks_) return;
    if (!arguments_.outputs.one_line) console_.Print(fabric::HeaderText(report));
    for (const fabric::Finding& finding : report.incidents)
      console_.progress().Notice(finding.detail);
  }

  void Finished(const Report& report) override {
    watchdog_.Rest();
    if (!speaks_) return;
    const fabric::Result& result = report.results.back();
    if (!arguments_.outputs.one_line) console_.Print(ResultText(result, arguments_.unit_power));
    if (!result.waiver.empty())
      console_.progress().Detail(result.name + " is waived, since " + result.waiver);
    if (!result.csv.empty() && !arguments_.csv_output.empty())
      console_.files().Write(arguments_.csv_output, result.csv);
    // A long run of short testcases must not spend its time here.
    const double start = Now();
    if (arguments_.options.simulate || !console_.writes_json_file() || start < next_save_) return;
    Report so_far = report;
    so_far.incidents.push_back(
        {"unfinished",
         "the run has not come to its end; the last finished testcase is " + result.name});
    so_far.diagnosis = Diagnose(so_far);
    console_.SaveJson(ToJson(so_far));
    next_save_ = Now() + (Now() - start < 0.05 ? 0 : 10 * (Now() - start));
  }

  void Rest() { watchdog_.Rest(); }

 private:
  const Arguments& arguments_;
  Console& console_;
  bool speaks_;
  Watchdog watchdog_;
  double next_save_ = 0;
};

const fabric::Finding* FindHangOrError(const Report& report) {
  const auto found =
      std::find_if(report.incidents.begin(), report.incidents.end(), fabric::IsHangOrError);
  return found == report.incidents.end() ? nullptr : &*found;
}

// DCGM fails a GPU for each line of this form.
void PrintFaultsAsNvloomDoes(const Report& report) {
  for (const fabric::Finding& finding : report.diagnosis.findings) {
    if (finding.cause != fabric::causes::kCorruption && !fabric::IsHangOrError(finding)) continue;
    for (const int rank : finding.gpus)
      fmt::print(stderr, "[{}:{}]: {}\n", report.gpus[rank].host, report.gpus[rank].device,
                 Split(finding.detail, "\n")[0]);
  }
}

// A monitor must not go on reading an earlier run's "healthy" from a node whose GPUs do not start.
Report Measure(const Arguments& arguments, Printer& printer, Console& console) {
  try {
    return fabric::Run(arguments.options, &printer);
  } catch (const DeviceError& error) {
    Report report{.backend = fabric::backends::kCuda,
                  .omissions = {std::string("anything, since ") + error.what()}};
    report.diagnosis.verdict = fabric::verdicts::kUntested;
    report.diagnosis.not_tested = report.omissions;
    arguments.outputs.Write(report, console);
    if (ProcessIndex() == 0 && (console.wants_json() || arguments.outputs.one_line))
      console.Report(arguments.outputs.one_line ? report.diagnosis.summary() + "\n" : "",
                     ToJson(report));
    throw;
  }
}

RunFiles FilesOf(const Arguments& arguments) {
  RunFiles files;
  files.Reads(arguments.options.csv_input);
  files.Writes(arguments.csv_output, OutputKind::kCsv);
  arguments.outputs.Declare(files);
  return files;
}

int Run(const Arguments& arguments, Console& console, bool as_nvloom) {
  if (arguments.json_only) console.PrintJsonAlone();
  const bool first = ProcessIndex() == 0;
  if (arguments.list) {
    const std::vector<std::string> names = fabric::TestcaseNames();
    if (first)
      console.Report(
          fmt::format("{}Available testcases: \n{}\n", fabric::Banner(), Join(names, "\n")),
          fmt::format("{{\"schema\": 1, \"testcases\": [\"{}\"]}}\n", Join(names, "\", \"")));
    return kNothingFound;
  }
  for (const std::string& notice : arguments.notices) {
    if (first) console.progress().Notice(notice);
  }
  Printer printer(arguments, console, first);
  const Report report = Measure(arguments, printer, console);
  printer.Rest();

  // Every process has the report, so if the first is the one that hangs, the next tells of it.
  const fabric::Finding* failure = FindHangOrError(report);
  int speaker = 0;
  while (failure && failure->cause == fabric::causes::kHang && speaker + 1 < ProcessCount() &&
         std::count(failure->gpus.begin(), failure->gpus.end(), speaker) > 0)
    ++speaker;
  if (ProcessIndex() == speaker) {
    PublishFabric(report, arguments.outputs, console);
    PrintFaultsAsNvloomDoes(report);
  }
  const int status =
      as_nvloom ? (failure || !report.corruptions.empty() ? 1 : 0) : StatusOf(report.diagnosis);
  if (!failure || failure->cause != fabric::causes::kHang) return status;
  // The launcher ends all processes once one has failed, and an ordinary exit may wait for a GPU.
  if (ProcessIndex() != speaker) sleep(2);
  std::_Exit(status);
}

int64_t ParseBufferSize(const std::string& text, std::vector<std::string>& notices) {
  const int64_t bytes = ParseBytes(text, "-b");
  if (bytes >= 65536 ||
      std::any_of(text.begin(), text.end(), [](unsigned char c) { return std::isalpha(c); }))
    return bytes;
  notices.push_back(
      fmt::format("-b {0} is taken as {0} MiB, as in nvloom 1; write {0}B for bytes", text));
  return bytes << 20;
}

template <typename Target>
auto StoreCount(Target& target, const char* flag) {
  return [&target, flag](const std::string& text) {
    const int64_t value = ParseInteger(text, flag);
    if (value < 1 || value > INT_MAX)
      throw UsageError(fmt::format("{} must be from 1 to {}", flag, INT_MAX));
    target = static_cast<int>(value);
  };
}

std::vector<Option> NvloomOptions(Arguments& arguments) {
  using Text = const std::string&;
  constexpr auto kList = Option::Count::kList;
  fabric::Options& options = arguments.options;
  return {
      {"-s,--suite", "NAME", "Suites to run (default: every testcase)", Append(options.suites),
       kList},
      {"-t,--testcase", "NAME", "Testcases to run", Append(options.testcases), kList},
      {"-l,--listTestcases", "", "List the testcases", Enable(arguments.list)},
      {"-b,--bufferSize", "SIZE", "Bytes of a copy (default: 512M; on the host back end 8M)",
       [&](Text text) { options.buffer_bytes = ParseBufferSize(text, arguments.notices); }},
      {"-i,--iterations", "N", "Timed passes of each copy (default: 16)",
       StoreCount(options.iterations, "-i")},
      {"-c,--repeat", "N", "Run each testcase this often", StoreCount(options.repeat, "-c")},
      SecondsOption("-d,--duration", "Repeat each testcase for this long", options.duration),
      {"-r,--richOutput", "", "Show single copies, not medians or sums", Enable(options.rich)},
      {"-a,--allocatorStrategy", "NAME", "unique, reuse (default) or cudapool",
       [&](Text text) {
         options.allocator =
             static_cast<fabric::Allocator>(Choose(Lower(text), fabric::AllocatorNames(), "-a"));
       }},
      {"--gpuToRackSamples", "N", "Peers drawn for each GPU and rack (default: 3)",
       StoreCount(options.gpu_to_rack_samples, "--gpuToRackSamples")},
      {"--latencyIterations", "N", "Hops of a latency walk (default: 40000)",
       StoreCount(options.latency_iterations, "--latencyIterations")},
      {"--csvInputFile", "FILE", "The copies of the testcase csv_pattern",
       Store(options.csv_input)},
      {"--csvOutputFile", "FILE", "Write those copies with their results",
       Store(arguments.csv_output)},
      {"--enableProfiling", "", "Use no start gate, so that a profiler can run",
       Enable(options.profiling)},
      {"--bandwidthUnit", "K|M|G|T", "The unit of the printed matrices (default: G)",
       [&](Text text) {
         arguments.unit_power = 1 + Choose(Lower(text), {"k", "m", "g", "t"}, "--bandwidthUnit");
       }},
      {"--seed", "N", "Seed of the random patterns (default: random; 0 in a simulation)",
       [&](Text text) { SeedOption(options.seed.emplace()).set(text); }},
      {"--blockCount", "N", "Blocks of a copy kernel (default: up to 128)",
       StoreCount(options.block_count, "--blockCount")},
      {"--tmaChunkSize", "SIZE", "Shared memory of a TMA block (default: 196K)",
       [&](Text text) { options.tma_chunk_bytes = ParseBytes(text, "--tmaChunkSize"); }},
      {"--fillPattern", "NAME", "Accepted and ignored",
       [&](Text) {
         arguments.notices.emplace_back(
             "--fillPattern is ignored: the data is pseudo-random, and new in each pass");
       }},
      {"--output-format", "text|json", "json is the same as --json -", [&](Text text) {
         arguments.json_only = Choose(Lower(text), {"text", "json"}, "--output-format") == 1;
       }}};
}

std::vector<Option> OwnOptions(Arguments& arguments) {
  using Text = const std::string&;
  fabric::Options& options = arguments.options;
  return {
      {"--device", "cpu|cuda", "With cpu, copy between processes in host memory (default: cuda)",
       [&](Text text) { options.device = ParseDeviceKind(text); }},
      {"--simulate", "GPUS", "Simulate this many GB200s, in racks of 72",
       StoreCount(options.simulate, "--simulate")},
      {"--pcie", "", "Simulate one host with a PCIe tree instead", Enable(options.simulate_pcie)},
      {"--fault", "SPEC", "Inject a fault, as in gpu=17:0.94, pair=3-9:0.5 or corrupt=3-9",
       Append(options.faults), Option::Count::kRepeated},
      {"--noise", "SHARE", "The noise of simulated figures (default: 0.01)",
       [&](Text text) { options.noise = ParseNumber(text, "--noise"); }},
      {"--rounds", "", "Measure all pairs in at most 2N rounds of disjoint pairs",
       Enable(options.rounds)},
      {"--verify-each-pass", "", "Make no untimed passes, whose data is not checked",
       Enable(options.verify_each_pass)},
      SecondsOption("--budget", "Start no measurement after this long", options.budget),
      SecondsOption("--timeout", "How long a rank may be silent (default: 60)", options.timeout),
      ExpectOption(options.expect),
      ExpectGpusOption(options.expect_gpus)};
}

}  // namespace

Subcommand FabricCommand(bool as_nvloom) {
  const auto arguments = std::make_shared<Arguments>();
  Subcommand command{.name = "fabric",
                     .summary = "Measure the links between GPUs, and name the faulty part",
                     .examples = {"mpirun -np 72 heddle fabric -s fabric-stress",
                                  "heddle fabric -s pairwise --simulate 576 --fault gpu=17:0.94"},
                     .options = NvloomOptions(*arguments),
                     .files = [arguments] { return FilesOf(*arguments); },
                     .run = [arguments, as_nvloom](
                                Console& console) { return Run(*arguments, console, as_nvloom); },
                     .children = FabricFileCommands(),
                     .takes_abbreviations = true};
  for (Option& option : OwnOptions(*arguments)) command.options.push_back(std::move(option));
  arguments->outputs.AddOptionsTo(command.options);
  return command;
}

}  // namespace heddle::cli
