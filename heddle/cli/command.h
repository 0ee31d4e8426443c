#pragma once

// What a subcommand is made of. Only main.cc sees the parser, whose header is slow to compile.

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "heddle/core/confinement_options.h"
#include "heddle/core/run_files.h"
#include "heddle/report/status_line.h"
#include "heddle/report/style.h"

namespace heddle::cli {

inline constexpr int kNothingFound = 0;
inline constexpr int kFaultFound = 1;
inline constexpr int kUnableToTest = 2;
inline constexpr std::string_view kExitStatuses =
    "0 if it was tested and is fine, 1 if there is a fault, and 2 if heddle could not tell.";

struct Option {
  // A list takes several words after one flag.
  enum class Count : uint8_t { kOptional, kRequired, kRepeated, kList };

  std::string names;  // "-o,--output", or one without dashes for a positional argument.
  std::string value;  // What the help calls its value; empty for a flag that takes none.
  std::string help;
  std::function<void(const std::string&)> set;
  Count count = Count::kOptional;
};

// Setters for Option::set.
template <typename Text>
auto Store(Text& target) {
  return [&target](const std::string& value) { target = value; };
}
template <typename List>
auto Append(List& target) {
  return [&target](const std::string& value) { target.emplace_back(value); };
}
// An empty name is most often a variable that is not set, and must not stand for the default.
std::function<void(const std::string&)> StorePath(Path& target, const std::string& what);
inline auto Enable(bool& target) {
  return [&target](const std::string& /*value*/) { target = true; };
}
Option SeedOption(uint64_t& seed);
// Also sets `python` to its default.
Option PythonOption(std::string& python);
// --writable and --unconfined.
// `contents` is what the page shows beyond the text report.
Option HtmlOption(Path& file, const std::string& contents);
std::vector<Option> ConfinementFlags(ConfinementOptions& options);
// Positive seconds.
Option SecondsOption(const std::string& name, const std::string& help,
                     std::optional<double>& seconds);

// The value of an environment variable that the Python package has set for this process, or "".
// It is removed, so that a heddle which the user's code starts does not take it for its own.
std::string TakeInternalVariable(const char* name);

// Where a subcommand's progress and report go, as --json, --quiet and --verbose direct.
class Console {
 public:
  // Adds the file of --json to the run's other `files`, and throws as RunFiles does.
  Console(std::optional<std::string> json_file, Verbosity verbosity, RunFiles files = {});

  Progress& progress() { return status_; }
  const Style& style() const { return style_; }
  bool verbose() const { return verbosity_ == Verbosity::kVerbose; }

  const RunFiles& files() const { return files_; }

  // The same as --json -, on top of any file.
  void PrintJsonAlone() { prints_json_ = true; }
  bool prints_json() const { return prints_json_; }
  bool writes_json_file() const { return json_file_.has_value(); }
  bool wants_json() const { return prints_json_ || writes_json_file(); }

  // Text and JSON ahead of the report.
  void Print(std::string_view text);
  void SaveJson(std::string_view json) const;

  void Report(std::string_view text, std::string_view json);

 private:
  void Write(std::string_view bytes);

  bool prints_json_;
  std::optional<std::string> json_file_;
  RunFiles files_;
  Verbosity verbosity_;
  StatusLine status_;
  Style style_;
};

struct Subcommand {
  std::string name;
  std::string summary;
  std::vector<std::string> examples;
  std::vector<Option> options;
  // What the run reads and writes, beside the file of --json.
  std::function<RunFiles()> files = [] { return RunFiles(); };
  std::function<int(Console&)> run;  // Returns the exit status.
  // Takes each word after `--`. Without it they are ordinary positional arguments.
  std::function<void(const std::string&)> pass_on;
  std::vector<Subcommand> children;
  // `pass_on` takes the words after the first positional one too, and flags may have underscores.
  bool passes_on_after_script = false;
  bool takes_abbreviations = false;  // Of long flags, where they are unambiguous.
};

Subcommand CheckCommand();
// `program` is the root, whose options every subcommand has too.
Subcommand CompletionCommand(const Subcommand& program);
Subcommand DiffCommand();
// Under the name nvloom_cli it has nvloom's exit statuses.
Subcommand FabricCommand(bool as_nvloom);
Subcommand FixCommand();
Subcommand ForecastCommand();
Subcommand InfoCommand();
Subcommand LaunchCommand();
Subcommand MeshCommand();
Subcommand ReduceCommand();
Subcommand TriageCommand();

// A subcommand as the user meets it.
struct Invocation {
  std::vector<std::string> words;  // From the program's name on.
  const Subcommand* subcommand;
};
// The root, and then each subcommand before its own.
std::vector<Invocation> Invocations(const Subcommand& program);

// In roff. The installation makes it by passing this argument.
inline constexpr std::string_view kManPageArgument = "--internal-man-page";
std::string ManPage(const Subcommand& program);

}  // namespace heddle::cli
