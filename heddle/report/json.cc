#include "heddle/report/json.h"

#include <cmath>

#include "heddle/core/build_info.h"
#include "heddle/core/error.h"

namespace heddle {

Json NewJsonReport(std::string_view command) {
  return {{"schema", 1}, {"command", command}, {"version", GetBuildInfo().version}};
}

std::string DumpJson(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

void RequireShallowJson(std::string_view text) {
  constexpr int kMostDepth = 16;
  int depth = 0;
  bool is_quoted = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == '\\') ++at;
    if (letter == '"') is_quoted = !is_quoted;
    if (is_quoted) continue;
    if (letter == ']' || letter == '}') --depth;
    if ((letter == '[' || letter == '{') && ++depth > kMostDepth)
      throw UsageError("it is nested too deeply");
  }
}

Json JsonNumber(double value) {
  if (std::isfinite(value)) return value;
  return std::isnan(value) ? "nan" : value > 0 ? "inf" : "-inf";
}

}  // namespace heddle
