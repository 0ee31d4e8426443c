#include <fmt/format.h>

#include <memory>

#include "heddle/cli/command.h"
#include "heddle/core/error.h"
#include "heddle/core/text.h"
#include "heddle/report/json.h"

namespace heddle::cli {
namespace {

struct Flag {
  std::string name;
  std::string help;
  bool takes_value;
  std::string choices;  // With spaces between them; empty where any word or file may follow.
};

std::vector<Flag> FlagsOf(const Subcommand& subcommand, const Subcommand& program) {
  std::vector<Option> options = subcommand.options;
  if (&subcommand != &program)
    options.insert(options.end(), program.options.begin(), program.options.end());
  std::vector<Flag> flags{{"--help", "Show the options", false, ""}};
  for (const Option& option : options) {
    for (const std::string_view name : Split(option.names, ",")) {
      if (!name.starts_with('-')) continue;
      flags.push_back({std::string(name), option.help, !option.value.empty(),
                       Contains(option.value, "|") ? ReplaceAll(option.value, "|", " ") : ""});
    }
  }
  return flags;
}

// The pattern of a `case` that matches each invocation.
std::string AnyInvocation(const Subcommand& program) {
  std::vector<std::string> patterns;
  for (const Invocation& one : Invocations(program))
    patterns.push_back(ShellQuote(Join(one.words, " ")));
  return Join(patterns, " | ");
}

std::string ForBash(const Subcommand& program) {
  std::string cases;
  for (const auto& [words, subcommand] : Invocations(program)) {
    const std::string path = Join(words, " ");
    std::string flags;
    std::string children;
    for (const Flag& flag : FlagsOf(*subcommand, program)) {
      flags += flag.name + " ";
      if (flag.takes_value)
        cases += fmt::format("    '{},{},'*) offers='{}' ;;\n", path, flag.name, flag.choices);
    }
    for (const Subcommand& child : subcommand->children) children += child.name + " ";
    cases += fmt::format("    '{0},'*,-*) offers='{1}' ;;\n    '{0},'*) offers='{2}' ;;\n", path,
                         flags, children);
  }
  return fmt::format(R"(_heddle() {{
  local command=heddle word offers
  for word in "${{COMP_WORDS[@]:1:COMP_CWORD-1}}"; do
    case "$command $word" in {}) command="$command $word" ;; esac
  done
  case "$command,${{COMP_WORDS[COMP_CWORD-1]}},${{COMP_WORDS[COMP_CWORD]}}" in
{}  esac
  mapfile -t COMPREPLY < <(compgen -W "$offers" -- "${{COMP_WORDS[COMP_CWORD]}}")
}}
complete -o default -F _heddle heddle
)",
                     AnyInvocation(program), cases);
}

std::string ForZsh(const Subcommand& program) {
  std::string cases;
  for (const auto& [words, subcommand] : Invocations(program)) {
    cases += fmt::format("  '{}') _arguments", Join(words, " "));
    for (const Flag& flag : FlagsOf(*subcommand, program)) {
      const std::string values = flag.choices.empty() ? "_files" : "(" + flag.choices + ")";
      cases += " \\\n    " +
               ShellQuote(fmt::format("*{}[{}]{}", flag.name, ReplaceAll(flag.help, "]", "\\]"),
                                      flag.takes_value ? ":value:" + values : ""));
    }
    std::string children;
    for (const Subcommand& child : subcommand->children) children += child.name + " ";
    cases += children.empty() ? " '*:file:_files' ;;\n" : " '1:command:(" + children + ")' ;;\n";
  }
  return fmt::format(R"(#compdef heddle
local command=heddle
while ((CURRENT > 2)); do
  case "$command $words[2]" in {}) ;; *) break ;; esac
  command="$command $words[2]"
  shift words
  ((CURRENT--))
done
case $command in
{}esac
)",
                     AnyInvocation(program), cases);
}

// ShellQuote holds for fish too, while no text has a backslash.
std::string ForFish(const Subcommand& program) {
  std::string script = fmt::format(R"(function __heddle_is
  set -l command heddle
  for word in (commandline -opc)
    contains -- "$command $word" {}; and set command "$command $word"
  end
  test "$command" = "$argv"
end
)",
                                   ReplaceAll(AnyInvocation(program), " | ", " "));
  for (const auto& [words, subcommand] : Invocations(program)) {
    const std::string start = "complete -c heddle -n '__heddle_is " + Join(words, " ") + "'";
    for (const Subcommand& child : subcommand->children)
      script += fmt::format("{} -f -a {} -d {}\n", start, child.name, ShellQuote(child.summary));
    for (const Flag& flag : FlagsOf(*subcommand, program)) {
      const bool is_long = flag.name.starts_with("--");
      const std::string values =
          flag.choices.empty() ? " -r" : " -x -a " + ShellQuote(flag.choices);
      script += fmt::format("{} {} {}{} -d {}\n", start, is_long ? "-l" : "-s",
                            flag.name.substr(is_long ? 2 : 1), flag.takes_value ? values : "",
                            ShellQuote(flag.help));
    }
  }
  return script;
}

std::string Script(const std::string& shell, const Subcommand& program) {
  if (shell == "bash") return ForBash(program);
  if (shell == "zsh") return ForZsh(program);
  if (shell == "fish") return ForFish(program);
  throw UsageError("there is completion for bash, zsh and fish, but not for " + shell);
}

}  // namespace

Subcommand CompletionCommand(const Subcommand& program) {
  const auto shell = std::make_shared<std::string>();
  return {
      .name = "completion",
      .summary = "Print the script with which a shell completes heddle's commands",
      .examples = {"source <(heddle completion bash)", "heddle completion zsh > ~/.zfunc/_heddle",
                   "heddle completion fish | source"},
      .options = {{"shell", "bash|zsh|fish", "Which shell", Store(*shell),
                   Option::Count::kRequired}},
      .run = [shell, &program](Console& console) {
        const std::string script = Script(*shell, program);
        Json json = NewJsonReport("completion");
        json["script"] = script;
        console.Report(script, DumpJson(json));
        return kNothingFound;
      }};
}

}  // namespace heddle::cli
