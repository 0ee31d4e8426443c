#include "heddle/compare/report_json.h"

namespace heddle::compare {
namespace {

Json FindingAsJson(const Finding& finding) {
  Json json{{"cause", Name(finding.cause)}, {"summary", finding.summary},
            {"detail", finding.detail},     {"shape", Json::object()},
            {"inputs", finding.inputs},     {"bad", Json::object()}};
  for (const auto& [name, size] : finding.shape) json["shape"][name] = size;
  const Region& bad = finding.bad;
  for (const BadAxis& axis : bad.axes) {
    Json& ranges = json["bad"][axis.name] = Json::array();
    for (const Range& range : axis.ranges) ranges.push_back({range.first, range.last});
  }
  json["bad_elements"] = bad.count;
  json["worst"] = nullptr;
  if (bad.worst) {
    Json index{{"rank", bad.worst->rank}};
    for (size_t i = 0; i < bad.worst->index.size(); ++i)
      index[bad.axes[i + 1].name] = bad.worst->index[i];
    json["worst"] = {{"index", index},
                     {"actual", JsonNumber(bad.worst->actual)},
                     {"expected", JsonNumber(bad.worst->expected)},
                     {"tolerance", JsonNumber(bad.worst->tolerance)}};
  }
  json["rerun"] = finding.rerun;
  for (const auto& [name, size] : finding.smallest_shape) json["smallest_shape"][name] = size;
  json["only_when_sharded"] = finding.only_when_sharded;
  if (!finding.output.empty()) json["output"] = finding.output;
  if (!finding.tensor.empty()) json["tensor"] = finding.tensor;
  if (!finding.module.empty()) json["module"] = finding.module;
  if (finding.step > 0) json["step"] = finding.step;
  if (!finding.quantity.empty()) json["quantity"] = finding.quantity;
  return json;
}

}  // namespace

Json FindingsAsJson(const std::vector<Finding>& findings) {
  Json list = Json::array();
  for (const Finding& finding : findings) list.push_back(FindingAsJson(finding));
  return list;
}

Json ReportAsJson(std::string_view command, const ComparisonReport& report) {
  Json json = NewJsonReport(command);
  json["verdict"] = report.passed() ? "pass" : "fail";
  for (const auto& [name, value] : report.subject) json[name] = value;
  json["findings"] = FindingsAsJson(report.findings);
  json["trials"] = report.trials;
  json["closest_call"] = report.closest_call;
  json["tried"] = report.tried;
  json["not_tried"] = report.not_tried;
  return json;
}

}  // namespace heddle::compare
