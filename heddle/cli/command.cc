#include "heddle/cli/command.h"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "heddle/core/descriptor.h"
#include "heddle/core/error.h"
#include "heddle/core/files.h"
#include "heddle/core/sizes.h"

namespace heddle::cli {

std::function<void(const std::string&)> StorePath(Path& target, const std::string& what) {
  return [&target, what](const std::string& value) {
    if (value.empty()) throw UsageError("the name of " + what + " is empty");
    target = value;
  };
}

Option SeedOption(uint64_t& seed) {
  return {"--seed", "N", "The seed of all random choices (default: 0)",
          [&seed](const std::string& text) {
            const int64_t value = ParseInteger(text, "--seed");
            if (value < 0) throw UsageError("--seed must not be negative");
            seed = value;
          }};
}

Option PythonOption(std::string& python) {
  if (const char* usual = std::getenv("HEDDLE_PYTHON"); usual != nullptr && *usual != 0)
    python = usual;
  return {"--python", "PATH",
          "The Python interpreter that runs your code (default: $HEDDLE_PYTHON, or python3)",
          Store(python)};
}

Option HtmlOption(Path& file, const std::string& contents) {
  return {"--html", "FILE", "Write the report as a web page, with " + contents, Store(file)};
}

std::vector<Option> ConfinementFlags(ConfinementOptions& options) {
  return {{"--writable", "PATH", "Let your code really write to this file or folder",
           Append(options.writable), Option::Count::kRepeated},
          {"--unconfined", "",
           "Run your code with your full rights, so that it can change any of your files",
           Enable(options.unconfined)}};
}

Option SecondsOption(const std::string& name, const std::string& help,
                     std::optional<double>& seconds) {
  return {name, "SECONDS", help, [name, &seconds](const std::string& text) {
            seconds = ParseNumber(text, name);
            if (*seconds <= 0) throw UsageError(name + " must be positive");
          }};
}

std::string TakeInternalVariable(const char* name) {
  const char* value = std::getenv(name);
  std::string taken = value != nullptr ? value : "";
  unsetenv(name);
  return taken;
}

std::vector<Invocation> Invocations(const Subcommand& program) {
  std::vector<Invocation> all{{{program.name}, &program}};
  for (const Subcommand& child : program.children) {
    for (Invocation& inner : Invocations(child)) {
      inner.words.insert(inner.words.begin(), program.name);
      all.push_back(std::move(inner));
    }
  }
  return all;
}

Console::Console(std::optional<std::string> json_file, Verbosity verbosity, RunFiles files)
    : prints_json_(json_file == "-"),
      json_file_(prints_json_ ? std::nullopt : std::move(json_file)),
      files_(std::move(files)),
      verbosity_(verbosity),
      status_(STDERR_FILENO, verbosity),
      style_(Style::For(STDOUT_FILENO)) {
  if (json_file_ == "") throw UsageError("the name of the file of --json is empty");
  if (json_file_) files_.Writes(*json_file_, OutputKind::kJson);
}

void Console::Print(std::string_view text) {
  if (!prints_json_) Write(text);
}

void Console::SaveJson(std::string_view json) const {
  if (json_file_) files_.Write(*json_file_, json);
}

void Console::Report(std::string_view text, std::string_view json) {
  SaveJson(json);
  Write(prints_json_ ? json : text);
}

void Console::Write(std::string_view bytes) {
  status_.Clear();
  if (std::fwrite(bytes.data(), 1, bytes.size(), stdout) != bytes.size() ||
      std::fflush(stdout) != 0)
    ThrowErrno("cannot write to standard output");
}

}  // namespace heddle::cli
