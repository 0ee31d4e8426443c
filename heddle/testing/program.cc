#include "heddle/testing/program.h"

#include "heddle/core/files.h"
#include "heddle/core/text.h"

namespace heddle::testing {

JsonRun RunForJson(std::vector<std::string> arguments, const Path& folder) {
  const ScratchFolder scratch;
  arguments.insert(arguments.begin() + 1, {"--json", scratch / "report.json"});
  const CommandResult result = RunHeddle(arguments, folder);
  JsonRun run{result.status.signal != 0 || result.status.timed_out ? -1 : result.status.code,
              result.output,
              {}};
  if (std::filesystem::exists(scratch / "report.json"))
    run.json = nlohmann::json::parse(ReadFile(scratch / "report.json"));
  return run;
}

std::vector<nlohmann::json> ReadJsonLines(const Path& path) {
  const std::string text = ReadFile(path);
  std::vector<nlohmann::json> lines;
  for (const std::string_view line : Split(Trim(text), "\n"))
    lines.push_back(nlohmann::json::parse(line));
  return lines;
}

Path Mutate(const Path& source, const Replacements& replacements, const ScratchFolder& folder) {
  std::string text = ReadFile(source);
  for (const auto& [from, to] : replacements) {
    EXPECT_TRUE(Contains(text, from)) << source << " lacks " << from;
    text = ReplaceAll(text, from, to);
  }
  WriteFile(folder / source.filename(), text);
  return folder / source.filename();
}

}  // namespace heddle::testing
