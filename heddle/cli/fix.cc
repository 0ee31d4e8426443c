#include "heddle/fix/fix.h"

#include "heddle/cli/check_options.h"

namespace heddle::cli {

Subcommand FixCommand() {
  const auto options = std::make_shared<FixOptions>();
  const auto budget = std::make_shared<std::optional<double>>();
  Subcommand command{.name = "fix",
                     .summary = "Search for an edit that makes a kernel pass",
                     .examples = {"heddle fix attention.cu --op mha -o mended.cu",
                                  "heddle fix mlp.cc --op gatemlp | git apply"},
                     .options = KernelOptions(options->check)};
  command.options.insert(
      command.options.end(),
      {{"kernel", "FILE", "A .c, .cc, .cpp or .cu file", Store(options->check.kernel),
        Option::Count::kRequired},
       {"-o,--output", "FILE", "Where the mended source goes", Store(options->output)},
       {"--in-place", "", "Replace the source itself", Enable(options->in_place)},
       SecondsOption("--budget", "Give up after this long (default: 300)", *budget)});
  command.run = [options, budget](Console& console) {
    options->budget = budget->value_or(options->budget);
    for (const Path& kept : {options->check.kernel, options->check.inputs, options->output})
      console.Protect(kept);
    const FixReport report = Fix(*options, console.progress());
    console.Report(ToText(report), ToJson(report));
    return report.fixed ? kNothingFound : kFaultFound;
  };
  return command;
}

}  // namespace heddle::cli
