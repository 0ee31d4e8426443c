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
      .summary = "Find a kernel's bad ranks, tokens, heads and dims",
      .examples = {"heddle check attention.cu --op mha --mesh 2x4",
                   "heddle check --op gatemlp --dtype bf16",
                   "heddle check flash.py:attention --op mha --dtype f16 --vary num_warps=1,4",
                   "heddle check rope.py:fast --reference rope.py:plain --arg 'x[tokens,64]'"},
      .options = KernelOptions(*options)};
  command.options.push_back(
      {"kernel", "FILE",
       "A .c, .cc, .cpp, .cu or .so file, or file.py:function (default: heddle's own)",
       StorePath(options->kernel, "the kernel")});
  command.options.push_back({"--save", "DIR",
                             "Write the first finding's tensors and a stand-alone reproducer",
                             Store(options->save)});
  using Count = Option::Count;
  command.options.insert(
      command.options.end(),
      {{"--reference", "FILE.py:FUNCTION", "What the kernel should give, in place of --op",
        Store(options->reference)},
       {"--arg", "ARGUMENT",
        "One of the reference's, as in 'x[t,2*h]:f16', 'labels[t]:i64=0..v-1' or eps=1e-5",
        Append(options->arguments), Count::kRepeated},
       {"--out", "RESULT", "Names the reference's next result, as in 'mean[tokens]' (default: out)",
        Append(options->outputs), Count::kRepeated},
       {"--make-inputs", "FILE.py:FUNCTION",
        "Makes the arguments that no range can describe, from a seed and the sizes",
        Store(options->make_inputs)},
       {"--problem", "FILE.py",
        "A problem of KernelBench, to which the kernel's ModelNew is an answer",
        StorePath(options->problem, "--problem")},
       {"--no-grad", "", "Do not check gradients",
        [options](const std::string&) { options->gradients = false; }},
       {"--vary", "NAME=VALUES", "Check each value of a parameter, global, Triton option or macro",
        Append(options->vary), Count::kRepeated},
       PythonOption(options->python)});
  const auto html = std::make_shared<Path>();
  command.options.push_back(HtmlOption(*html));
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
