#include "heddle/check/report.h"

#include "heddle/check/timing/views.h"
#include "heddle/compare/report_html.h"
#include "heddle/compare/report_json.h"

namespace heddle {

std::string ToText(const CheckReport& report, const Style& style) {
  return ToText(static_cast<const ComparisonReport&>(report), style) + check::SpeedAsText(report);
}

std::string ToJson(const CheckReport& report) {
  Json json = compare::ReportAsJson("check", report);
  for (const CheckReport::Setting& setting : report.settings) {
    json["settings"].push_back(
        {{"values", setting.values}, {"verdict", setting.passed ? "pass" : "fail"}});
    if (setting.seconds) json["settings"].back()["seconds"] = *setting.seconds;
  }
  if (!report.settings.empty()) json["flipped_by"] = report.flipped_by;
  if (!report.timing.empty()) json.update(check::SpeedAsJson(report));
  return DumpJson(json);
}

std::string ToHtml(const CheckReport& report) {
  return compare::ReportAsHtml("check", report, check::SpeedAsHtml(report));
}

}  // namespace heddle
