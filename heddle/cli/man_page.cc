#include <fmt/format.h>

#include "heddle/cli/command.h"
#include "heddle/core/build_info.h"
#include "heddle/core/text.h"

namespace heddle::cli {
namespace {

// One line of text, in which quotes and dashes come out as they can be typed.
std::string Line(std::string text) {
  for (const auto& [plain, escaped] :
       {std::pair{"\\", "\\e"}, std::pair{"-", "\\-"}, std::pair{"'", "\\(aq"}})
    text = ReplaceAll(text, plain, escaped);
  return "\\&" + text + "\n";
}

std::string Options(const Subcommand& subcommand) {
  std::string text;
  for (const Option& option : subcommand.options) {
    const std::string usage = ReplaceAll(option.names, ",", ", ") + " " + option.value;
    text += ".TP\n.B\n" + Line(std::string(Trim(usage))) + Line(option.help);
  }
  return text;
}

std::string Examples(const Subcommand& subcommand) {
  std::string text = ".PP\n.EX\n";
  for (const std::string& example : subcommand.examples) text += Line(example);
  return text + ".EE\n";
}

}  // namespace

std::string ManPage(const Subcommand& program) {
  std::string page = fmt::format(
      ".TH HEDDLE 1 \"\" \"heddle {}\"\n.ad l\n.nh\n.SH NAME\nheddle \\- {}\n"
      ".SH SYNOPSIS\n.B heddle\n.I command\n[options]\n{}.SH OPTIONS OF EVERY COMMAND\n{}"
      ".SH COMMANDS\n",
      GetBuildInfo().version, program.summary, Examples(program), Options(program));
  for (const auto& [words, subcommand] : Invocations(program)) {
    if (subcommand == &program) continue;
    page += fmt::format(".SS {}\n{}{}{}", Join(words, " "), Line(subcommand->summary + "."),
                        Examples(*subcommand), Options(*subcommand));
  }
  return page + ".SH EXIT STATUS\n" + Line(std::string(kExitStatuses));
}

}  // namespace heddle::cli
