#include "heddle/report/json.h"

#include <cmath>

#include "heddle/core/build_info.h"

namespace heddle {

Json NewJsonReport(std::string_view command) {
  return {{"schema", 1}, {"command", command}, {"version", GetBuildInfo().version}};
}

std::string DumpJson(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

Json JsonNumber(double value) {
  if (std::isfinite(value)) return value;
  return std::isnan(value) ? "nan" : value > 0 ? "inf" : "-inf";
}

}  // namespace heddle
