#include <CLI/CLI.hpp>
#include <iostream>

#include "heddle/check/worker.h"
#include "heddle/cli/command.h"
#include "heddle/core/build_info.h"
#include "heddle/core/error.h"
#include "heddle/core/interrupt.h"
#include "heddle/core/text.h"

namespace heddle::cli {
namespace {

void AddOption(CLI::App& app, const Option& option) {
  if (option.value.empty()) {
    app.add_flag_callback(
        option.names, [&option] { option.set({}); }, option.help);
    return;
  }
  const auto set_each = [&option](const CLI::results_t& values) {
    for (const std::string& value : values) option.set(value);
    return true;
  };
  CLI::Option* added = app.add_option(option.names, set_each, option.help)->type_name(option.value);
  if (option.count == Option::Count::kRequired) added->required();
  if (option.count == Option::Count::kRepeated) added->take_all();
}

int Run(int argc, char** argv) {
  const std::vector<Subcommand> subcommands{CheckCommand(),  DiffCommand(), FixCommand(),
                                            ReduceCommand(), MeshCommand(), InfoCommand()};
  std::optional<std::string> json_file;
  Verbosity verbosity = Verbosity::kNormal;
  const std::vector<Option> common{
      {"--json", "FILE", "Write the report as JSON too; with -, print that alone",
       Store(json_file)},
      {"-v,--verbose", "", "Tell each step on standard error",
       [&](const std::string&) { verbosity = Verbosity::kVerbose; }},
      {"-q,--quiet", "", "Show no progress",
       [&](const std::string&) { verbosity = Verbosity::kQuiet; }}};

  CLI::App app("heddle finds out why a multi-GPU tensor program is wrong or slow.", "heddle");
  app.set_version_flag("--version", "heddle " + std::string(GetBuildInfo().version));
  app.footer("Exit status: 0 nothing found, 1 a fault found, 2 bad usage or unable to test.");
  app.require_subcommand(0, 1);
  for (const Option& option : common) AddOption(app, option);
  for (const Subcommand& subcommand : subcommands) {
    CLI::App& parser = *app.add_subcommand(subcommand.name, subcommand.summary);
    parser.footer("Examples:\n  " + Join(subcommand.examples, "\n  "));
    for (const Option& option : subcommand.options) AddOption(parser, option);
    for (const Option& option : common) AddOption(parser, option);
  }
  // CLI11 hands what follows `--` back to the top level, so those words are taken off first.
  char** const end = argv + argc;
  for (const Subcommand& subcommand : subcommands) {
    char** const dashes =
        std::find(std::find(argv + 1, end, subcommand.name), end, std::string_view("--"));
    if (!subcommand.pass_on || dashes == end) continue;
    std::for_each(dashes + 1, end, subcommand.pass_on);
    argc = static_cast<int>(dashes - argv);
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    throw UsageError(std::string(error.what()) + "\nRun with --help for the options.");
  }
  for (const Subcommand& subcommand : subcommands) {
    if (!app.got_subcommand(subcommand.name)) continue;
    Console console(json_file, verbosity);
    return subcommand.run(console);
  }
  std::cerr << app.help();
  return kUnableToTest;
}

}  // namespace
}  // namespace heddle::cli

int main(int argc, char** argv) {
  if (argc == 2 && argv[1] == heddle::check::kWorkerArgument) {
    heddle::check::ServeKernel();
    return 0;
  }
  heddle::CatchInterrupts();
  int status = heddle::cli::kUnableToTest;
  try {
    status = heddle::cli::Run(argc, argv);
  } catch (const std::bad_alloc&) {
    std::cerr << "heddle: out of memory\n";
  } catch (const std::exception& error) {
    std::cerr << "heddle: " << heddle::Printable(error.what()) << '\n';
  }
  if (heddle::InterruptSignal() != 0) heddle::DieOfInterrupt();
  return status;
}
