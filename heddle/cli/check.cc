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
  command.options.push_back({"--save", "DIR",
                             "Write the first finding's tensors and a stand-alone reproducer",
                             Store(options->save)});
  const auto html = std::make_shared<Path>();
  command.options.push_back(HtmlOption(*html));
  command.run = [options, html](Console& console) {
    std::vector<Path> inputs = options->extra_sources;
    inputs.insert(inputs.end(), {options->kernel, options->inputs});
    for (const Path& input : inputs) {
      console.Protect(input);
      if (!html->empty()) RequireWritable(*html, input);
    }
    return Publish(Check(*options, console.progress()), *html, console);
  };
  return command;
}

}  // namespace heddle::cli
