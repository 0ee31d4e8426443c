#include "heddle/fix/fix.h"

#include <unistd.h>

#include "heddle/cli/check_options.h"
#include "heddle/core/error.h"
#include "heddle/core/text.h"

namespace heddle::cli {

Subcommand FixCommand() {
  const auto options = std::make_shared<FixOptions>();
  const auto budget = std::make_shared<std::optional<double>>();
  Subcommand command{.name = "fix",
                     .summary = "Repair a faulty kernel, and print the patch",
                     .examples = {"heddle fix attention.cu --op mha -o repaired.cu",
                                  "heddle fix kernels.py:softmax --op softmax --in-place",
                                  "heddle fix mlp.cc --op gatemlp | git apply"},
                     .options = KernelOptions(options->check)};
  command.options.insert(
      command.options.end(),
      {{"kernel", "FILE", "A .c, .cc, .cpp or .cu file, or FILE.py:FUNCTION",
        Store(options->check.kernel), Option::Count::kRequired},
       {"-o,--output", "FILE", "Write the repaired source to this file", Store(options->output)},
       {"--in-place", "", "Replace the files that the patch edits", Enable(options->in_place)},
       SecondsOption("--budget", "Give up after this long (default: 300)", *budget)});
  for (Option& option : ReferenceOptions(options->check))
    command.options.push_back(std::move(option));
  for (Option& option : ConfinementFlags(options->confinement))
    command.options.push_back(std::move(option));
  command.files = [options] { return FilesOf(*options); };
  command.run = [options, budget](Console& console) {
    options->budget = budget->value_or(options->budget);
    const FixReport report = Fix(*options, console.progress());
    // `git apply` needs the source's very bytes, which a terminal would obey.
    const std::string text = ToText(report);
    console.Report(isatty(STDOUT_FILENO) ? Printable(text) : text, ToJson(report));
    if (!report.not_written.empty()) throw UsageError(report.not_written);
    return report.fixed ? kNothingFound : kFaultFound;
  };
  return command;
}

}  // namespace heddle::cli
