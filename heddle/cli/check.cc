#include <sstream>

#include "heddle/check/run.h"
#include "heddle/cli/check_options.h"

namespace heddle::cli {
namespace {

// heddle.check(function) in Python runs the functions itself, at the other end of these sockets.
void ConnectToCaller(check::Request& request) {
  std::istringstream sockets(TakeInternalVariable("HEDDLE_INTERNAL_SOCKETS"));
  int kernel = -1;
  int reference = -1;
  sockets >> kernel >> reference;
  if (request.kernel) request.kernel->socket = kernel;
  if (request.reference) request.reference->file.socket = reference;
}

}  // namespace

Subcommand CheckCommand() {
  const auto options = std::make_shared<CheckOptions>();
  Subcommand command{
      .name = "check",
      .summary = "Test a kernel against a reference, and find where and why it is wrong",
      .examples = {"heddle check attention.cu --op mha --mesh 2x4",
                   "heddle check --op gatemlp --dtype bf16",
                   "heddle check flash.py:attention --op mha --dtype f16 --vary num_warps=1,4",
                   "heddle check rope.py:fast --reference rope.py:plain --arg 'x[tokens,64]'"},
      .options = KernelOptions(*options)};
  command.options.push_back(
      {"kernel", "FILE",
       "A .c, .cc, .cpp, .cu or .so file, or FILE.py:FUNCTION (default: heddle's own kernel)",
       StorePath(options->kernel, "the kernel")});
  command.options.push_back({"--save", "DIR",
                             "Write the first finding's tensors and a stand-alone reproducer",
                             Store(options->save)});
  command.options.push_back(
      {"--vary", "NAME=VALUES",
       "Check each value of a parameter, global, Triton option or macro, as in num_warps=1,4",
       Append(options->vary), Option::Count::kRepeated});
  command.options.push_back({"--time", "",
                             "Time a kernel that passes, beside a baseline and the device's limit",
                             Enable(options->time)});
  for (Option& option : ReferenceOptions(*options)) command.options.push_back(std::move(option));
  const auto html = std::make_shared<Path>();
  command.options.push_back(HtmlOption(*html, "heatmaps of the errors"));
  command.files = [options, html] {
    RunFiles files = check::Request(*options).Files();
    files.Writes(*html, OutputKind::kHtml);
    return files;
  };
  command.run = [options, html](Console& console) {
    check::Request request(*options);
    ConnectToCaller(request);
    return Publish(check::Run(request, console.progress()), *html, console);
  };
  return command;
}

}  // namespace heddle::cli
