#include <algorithm>

#include "heddle/core/error.h"
#include "heddle/core/text.h"
#include "heddle/fabric/fabric.h"
#include "heddle/fabric/logs/logs.h"

namespace heddle::fabric {
namespace {

Report Read(const std::string& text) {
  Report report;
  if (Trim(text).starts_with('{')) {
    ReadJson(text, report);
  } else {
    const std::vector<Line> lines = SplitLines(text);
    const auto find = [&](auto holds) { return std::find_if(lines.begin(), lines.end(), holds); };
    if (lines.empty()) throw UsageError("it is empty");
    if (const auto brace = find([](const Line& line) { return Trim(line.text) == "{"; });
        brace != lines.end()) {
      std::string json;
      for (auto line = brace; line != lines.end(); ++line) json.append(line->text) += '\n';
      ReadJson(json, report);
    } else if (find([](const Line& line) {
                 return (line.StartsWith("Running") && line.words.size() == 2) ||
                        line.StartsWith("Waived:") || line.StartsWith("nvloom_cli");
               }) != lines.end()) {
      ReadTestcaseLog(lines, report);
    } else if (find([](const Line& line) {
                 return Contains(line.text, "P2P=") && Contains(line.text, "Matrix");
               }) != lines.end()) {
      ReadP2pLog(lines, report);
    } else {
      ReadMatrix(lines, report);
    }
  }
  return report;
}

}  // namespace

Report ParseReport(std::string_view text) {
  Report report = Read(NormaliseText(text));
  report.diagnosis = Diagnose(report);
  return report;
}

}  // namespace heddle::fabric
