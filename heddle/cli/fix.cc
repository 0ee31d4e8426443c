#include "heddle/fix/fix.h"

#include <unistd.h>

#include "heddle/cli/check_options.h"
#include "heddle/core/text.h"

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
  for (Option& option : ConfinementFlags(options->confinement))
    command.options.push_back(std::move(option));
  command.files = [options] { return FilesOf(*options); };
  command.run = [options, budget](Console& console) {
    options->budget = budget->value_or(options->budget);
    const FixReport report = Fix(*options, console.progress());
    // `git apply` needs the source's very bytes, which a terminal would obey.
    const std::string text = ToText(report);
    console.Report(isatty(STDOUT_FILENO) ? Printable(text) : text, ToJson(report));
    return report.fixed ? kNothingFound : kFaultFound;
  };
  return command;
}

}  // namespace heddle::cli
