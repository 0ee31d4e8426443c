#include "heddle/check/check.h"

#include "heddle/cli/check_options.h"

namespace heddle::cli {

Subcommand CheckCommand() {
  const auto options = std::make_shared<CheckOptions>();
  Subcommand command{.name = "check",
                     .summary = "Find a kernel's bad ranks, tokens, heads and dims",
                     .examples = {"heddle check attention.cu --op mha --mesh 2x4",
                                  "heddle check --op gatemlp --dtype bf16"},
                     .options = KernelOptions(*options)};
  command.options.push_back({"kernel", "FILE",
                             "A .c, .cc, .cpp, .cu or .so file (default: heddle's own)",
                             Store(options->kernel)});
  command.run = [options](Console& console) {
    console.Protect(options->kernel);
    for (const Path& source : options->extra_sources) console.Protect(source);
    const CheckReport report = Check(*options, console.progress());
    console.Report(ToText(report, console.style()), ToJson(report));
    return report.passed() ? kNothingFound : kFaultFound;
  };
  return command;
}

}  // namespace heddle::cli
