#include "heddle/reduce/reduce.h"

#include <algorithm>

#include "heddle/cli/command.h"
#include "heddle/core/error.h"
#include "heddle/core/sizes.h"

namespace heddle::cli {
namespace {

struct Arguments {
  ReduceOptions options;
  std::optional<double> timeout;
};

std::vector<Option> Options(Arguments& arguments) {
  using Count = Option::Count;
  using Text = const std::string&;
  ReduceOptions& options = arguments.options;
  std::vector<Option> all{
      {"source", "FILE", "The failing program, notebook or pytest node id; it is never changed",
       Store(options.source), Count::kRequired},

      {"-o,--output", "FILE", "Write the result to this file", Store(options.output),
       Count::kRequired},
      {"--err-msg,--error-msg", "TEXT", "The failure prints this text, on standard output or error",
       Store(options.err_msg)},
      {"--err-regex", "REGEX", "The failure prints a match of this extended regular expression",
       Store(options.err_regex)},
      {"--exit-code", "N", "The failure has this exit status. Signal S gives 128 + S",
       [&](Text text) {
         const int64_t code = ParseInteger(text, "--exit-code");
         if (code < -64 || code > 255) throw UsageError("--exit-code must be from 0 to 255");
         options.exit_code = code < 0 ? 128 - code : code;
       }},
      {"--hang", "", "The failure is running for longer than --timeout", Enable(options.hang)},
      {"--any-failure", "", "Accept any run that has the text, however it fails",
       Enable(options.any_failure)},
      {"--still-passes", "CMD", "A second command that must still exit with 0 on each candidate",
       Store(options.still_passes)},
      {"--cmd", "CMD", "A shell command that runs the candidate; {} is its path",
       Store(options.cmd)},
      {"--test", "SCRIPT", "A script as for C-Reduce: exit status 0 means interesting",
       Store(options.test)},
      PythonOption(options.python),
      {"--backend", "runner|subproc",
       "Fork from a warm interpreter (default), or start one for each test",
       [&](Text text) {
         if (text != "runner" && text != "subproc")
           throw UsageError("--backend is runner or subproc, not '" + text + "'");
         options.fork_server = text == "runner";
       }},
      SecondsOption("--timeout", "The longest that one test may take (default: 60)",
                    arguments.timeout),
      SecondsOption("--budget", "Stop after this long, with the best result so far",
                    options.budget),
      {"--memory", "SIZE",
       "The memory of each test (default: half of the machine's, shared among the jobs)",
       [&](Text text) { options.memory_cap = ParseBytes(text, "--memory"); }},
      {"-j,--jobs", "N", "How many tests to run at once (default: 1)",
       [&](Text text) {
         options.jobs =
             static_cast<int>(std::clamp<int64_t>(ParseInteger(text, "--jobs"), 0, 1 << 20));
       }},
      {"--no-values", "", "Stop at the result that keeps the cause",
       [&](Text) { options.values = false; }},
      {"--no-modules", "", "Leave the local modules and headers as they are",
       [&](Text) { options.modules = false; }}};
  for (Option& option : ConfinementFlags(options.confinement)) all.push_back(std::move(option));
  return all;
}

}  // namespace

Subcommand ReduceCommand() {
  const auto arguments = std::make_shared<Arguments>();
  return {
      .name = "reduce",
      .summary = "Shrink a failing Python, CUDA or C++ program by running mutated copies of it",
      .examples =
          {"heddle reduce train.py --err-msg 'Dimension mismatch' -o small.py -j 4 -- --lr 3e-4",
           "heddle reduce gemm.cu --err-msg 'incomplete type' --cmd 'nvcc -ptx {}' -o small.cu"},
      .options = Options(*arguments),
      .files = [arguments] { return FilesOf(arguments->options); },
      .run =
          [arguments](Console& console) {
            ReduceOptions& options = arguments->options;
            options.timeout = arguments->timeout.value_or(options.timeout);
            const ReduceReport report = Reduce(options, console.progress());
            console.Report(ToText(report), ToJson(report));
            return report.reproduced ? kNothingFound : kFaultFound;
          },
      .pass_on = Append(arguments->options.arguments)};
}

}  // namespace heddle::cli
