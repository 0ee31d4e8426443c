#include "heddle/check/report.h"

#include "heddle/compare/report_html.h"
#include "heddle/compare/report_json.h"

namespace heddle {

std::string ToJson(const CheckReport& report) {
  Json json = compare::ReportAsJson("check", report);
  for (const CheckReport::Setting& setting : report.settings) {
    json["settings"].push_back(
        {{"values", setting.values}, {"verdict", setting.passed ? "pass" : "fail"}});
  }
  if (!report.settings.empty()) json["flipped_by"] = report.flipped_by;
  return DumpJson(json);
}

std::string ToHtml(const CheckReport& report) { return compare::ReportAsHtml("check", report); }

}  // namespace heddle
