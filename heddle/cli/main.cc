#include <CLI/CLI.hpp>
#include <fstream>
#include <iostream>

#include "heddle/cli/command.h"
#include "heddle/core/build_info.h"
#include "heddle/core/error.h"
#include "heddle/core/interrupt.h"
#include "heddle/core/text.h"
#include "heddle/harness/native_worker.h"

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
  if (option.count == Option::Count::kList) added->expected(1, -1)->take_all()->allow_extra_args();
}

using Words = std::vector<std::string>;

std::string Examples(const Subcommand& subcommand) {
  return "Examples:\n  " + Join(subcommand.examples, "\n  ");
}

// CLI11 2.5 and later would break the examples' lines, so that they could not be pasted.
class VerbatimFooter final : public CLI::Formatter {
 public:
  std::string make_footer(const CLI::App* /*app*/) const override { return {}; }

  std::string make_help(const CLI::App* app, std::string name,
                        CLI::AppFormatMode mode) const override {
    return std::string(Trim(Formatter::make_help(app, std::move(name), mode))) + "\n\n" +
           app->get_footer() + "\n";
  }
};

void AddSubcommands(CLI::App& app, const std::vector<Subcommand>& subcommands,
                    const std::vector<Option>& common) {
  app.require_subcommand(0, 1);
  for (const Option& option : common) AddOption(app, option);
  for (const Subcommand& subcommand : subcommands) {
    CLI::App& parser = *app.add_subcommand(subcommand.name, subcommand.summary);
    parser.footer(Examples(subcommand));
    for (const Option& option : subcommand.options) AddOption(parser, option);
    AddSubcommands(parser, subcommand.children, common);
  }
}

// Writes out each long flag that begins only one of the subcommand's.
void Unabbreviate(const Subcommand& subcommand, Words::iterator begin, Words::iterator end) {
  for (auto word = begin; word != end; ++word) {
    const std::string flag = word->substr(0, word->find('='));
    Words matches;
    for (const Option& option : subcommand.options) {
      const std::string_view name = Split(option.names, ",").back();
      if (flag.size() > 2 && flag.starts_with("--") && name.starts_with(flag))
        matches.emplace_back(name);
    }
    if (std::find(matches.begin(), matches.end(), flag) != matches.end()) continue;
    if (matches.size() > 1) throw UsageError(flag + " could be " + Join(matches, " or "));
    if (!matches.empty()) word->replace(0, flag.size(), matches[0]);
  }
}

// Finds the first word that is neither a flag nor a flag's value, and respells the flags before it.
Words::iterator FindScript(const Subcommand& subcommand, Words::iterator word,
                           Words::iterator end) {
  const auto takes_value = [&](const std::string& flag) {
    for (const Option& option : subcommand.options) {
      for (const std::string_view name : Split(option.names, ",")) {
        if (name == flag) return !option.value.empty();
      }
    }
    return flag == "--json";
  };
  for (; word != end && word->starts_with('-'); ++word) {
    if (*word == "--") return word + 1;
    std::replace(word->begin(), std::find(word->begin(), word->end(), '='), '_', '-');
    if (takes_value(*word) && word + 1 != end) ++word;
  }
  return word;
}

// What CLI11 cannot do: it hands the words after `--` back to the top level, and has no
// abbreviations.
void Prepare(const std::vector<Subcommand>& subcommands, Words& words, Words::iterator from) {
  for (auto word = from; word != words.end(); ++word) {
    for (const Subcommand& subcommand : subcommands) {
      if (subcommand.name != *word) continue;
      const auto dashes = std::find(word, words.end(), "--");
      const auto is_next = [&](const Subcommand& child) {
        return word + 1 != words.end() && child.name == word[1];
      };
      if (std::any_of(subcommand.children.begin(), subcommand.children.end(), is_next))
        return Prepare(subcommand.children, words, word + 1);
      if (subcommand.passes_on_after_script) {
        const auto script = FindScript(subcommand, word + 1, words.end());
        if (script == words.end()) return;
        std::for_each(script + 1, words.end(), subcommand.pass_on);
        words.erase(script + 1, words.end());
        return;
      }
      if (subcommand.takes_abbreviations) Unabbreviate(subcommand, word, dashes);
      if (!subcommand.pass_on || dashes == words.end()) return;
      std::for_each(dashes + 1, words.end(), subcommand.pass_on);
      words.erase(dashes, words.end());
      return;
    }
  }
}

const Subcommand* Chosen(const CLI::App& app, const std::vector<Subcommand>& subcommands) {
  for (const Subcommand& subcommand : subcommands) {
    if (!app.got_subcommand(subcommand.name)) continue;
    const Subcommand* child = Chosen(*app.get_subcommand(subcommand.name), subcommand.children);
    return child != nullptr ? child : &subcommand;
  }
  return nullptr;
}

void RequireKnownCommand(const std::vector<Subcommand>& subcommands, const Words& words) {
  if (words.empty() || words[0].starts_with('-')) return;
  Words names;
  for (const Subcommand& subcommand : subcommands) names.push_back(subcommand.name);
  if (std::find(names.begin(), names.end(), words[0]) == names.end())
    throw UsageError("there is no command '" + words[0] + "'. The commands are " +
                     Join(names, ", ") + ".");
}

int Run(Words words, bool as_nvloom) {
  std::optional<std::string> json_file;
  Verbosity verbosity = Verbosity::kNormal;
  const std::vector<Option> common{
      {"--json", "FILE", "Also write the report as JSON. With -, print only the JSON",
       Store(json_file)},
      {"-v,--verbose", "", "Describe each step on standard error",
       [&](const std::string&) { verbosity = Verbosity::kVerbose; }},
      {"-q,--quiet", "", "Show no progress",
       [&](const std::string&) { verbosity = Verbosity::kQuiet; }}};

  Subcommand program{.name = "heddle",
                     .summary = "Find out why a multi-GPU tensor program is wrong or slow",
                     .examples = {"heddle check attention.cu --op mha --mesh 2x4",
                                  "heddle launch -n 8 train.py", "heddle reduce --help"},
                     .options = common};
  program.children = {CheckCommand(),
                      DiffCommand(),
                      FixCommand(),
                      LaunchCommand(),
                      TriageCommand(),
                      ForecastCommand(),
                      ReduceCommand(),
                      MeshCommand(),
                      FabricCommand(as_nvloom),
                      InfoCommand(),
                      CompletionCommand(program)};
  const std::vector<Subcommand>& subcommands = program.children;
  if (words.size() == 1 && words[0] == kManPageArgument) {
    Console({}, verbosity).Print(ManPage(program));
    return kNothingFound;
  }

  CLI::App app(program.summary, program.name);
  app.formatter(std::make_shared<VerbatimFooter>());
  app.set_version_flag("--version", "heddle " + std::string(GetBuildInfo().version));
  app.footer(Examples(program) + "\n\nExit status: " + std::string(kExitStatuses));
  AddSubcommands(app, subcommands, common);
  if (as_nvloom) words.insert(words.begin(), "fabric");
  RequireKnownCommand(subcommands, words);
  Prepare(subcommands, words, words.begin());
  try {
    app.parse(Words(words.rbegin(), words.rend()));
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    throw UsageError(std::string(error.what()) + "\nRun with --help for the options.");
  }
  if (const Subcommand* chosen = Chosen(app, subcommands)) {
    Console console(json_file, verbosity, chosen->files());
    return chosen->run(console);
  }
  std::cerr << app.help();
  return kUnableToTest;
}

}  // namespace
}  // namespace heddle::cli

int main(int argc, char** argv) {
  if (argc == 2 && argv[1] == heddle::harness::kWorkerArgument) {
    heddle::harness::ServeKernel();
    return 0;
  }
  heddle::CatchInterrupts();
  // The Python package raises what it finds in this file.
  const std::string error_file = heddle::cli::TakeInternalVariable("HEDDLE_INTERNAL_ERROR_FILE");
  const auto fail = [&](const std::string& message) {
    std::cerr << "heddle: " << message << '\n';
    if (!error_file.empty()) std::ofstream(error_file) << message;
  };
  const bool as_nvloom = heddle::Path(argv[0]).filename() == "nvloom_cli";
  int status = as_nvloom ? 1 : heddle::cli::kUnableToTest;
  try {
    status = heddle::cli::Run({argv + 1, argv + argc}, as_nvloom);
  } catch (const std::bad_alloc&) {
    fail("out of memory");
  } catch (const std::exception& error) {
    fail(heddle::Printable(error.what()));
  }
  if (heddle::InterruptSignal() != 0) heddle::DieOfInterrupt();
  return status;
}
