#include <fmt/format.h>

#include "heddle/compare/report_json.h"
#include "heddle/core/text.h"
#include "heddle/fix/fix.h"

namespace heddle {

// `git apply` skips the lines before the diff, so the whole text can be piped to it.
std::string ToText(const FixReport& report) {
  if (report.before.passed()) return "The kernel passes as it is.\n";
  std::string text;
  for (const Finding& finding : report.before.findings)
    text += fmt::format("{}: {}\n", Name(finding.cause), OneLine(finding.summary));
  const std::string effort =
      fmt::format("{} in {:.1f} s", Count(report.candidates, "candidate"), report.seconds);
  if (report.fixed) {
    text += fmt::format("Repaired, and checked again with new inputs ({}).\n", effort);
    text += fmt::format("Why: {}\n", OneLine(report.explanation));
    text += fmt::format("Tried: {}.\n", Join(report.tried, "; "));
    if (!report.not_tried.empty())
      text += fmt::format("Not tried: {}.\n", Join(report.not_tried, "; "));
    return text + "\n" + report.patch;
  }
  for (const std::string& reason : report.rejected)
    text += fmt::format("A patch passed the check, and was turned down: {}.\n", OneLine(reason));
  text += fmt::format("No repair passed ({}). The most suspect lines:\n", effort);
  for (const FixReport::Line& line : report.suspects)
    text += fmt::format("  {}:{}  {}\n", OneLine(line.file), line.number, Printable(line.text));
  return text;
}

std::string ToJson(const FixReport& report) {
  Json json = NewJsonReport("fix");
  json["fixed"] = report.fixed;
  json["patch"] = report.patch;
  json["explanation"] = report.explanation;
  json["findings"] = compare::FindingsAsJson(report.before.findings);
  json["suspects"] = Json::array();
  for (const FixReport::Line& line : report.suspects)
    json["suspects"].push_back({{"file", line.file}, {"line", line.number}, {"text", line.text}});
  json["tried"] = report.tried;
  json["not_tried"] = report.not_tried;
  json["rejected"] = report.rejected;
  json["candidates"] = report.candidates;
  json["seconds"] = report.seconds;
  return DumpJson(json);
}

}  // namespace heddle
