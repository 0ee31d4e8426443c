#include "heddle/check/wording.h"

#include <fmt/core.h>

#include "heddle/core/text.h"

namespace heddle::check {

std::string DescribeRegion(const Region& region) {
  std::vector<std::string> parts;
  std::vector<std::string> whole;
  double box = 1;
  for (size_t i = 1; i < region.axes.size(); ++i) {
    const BadAxis& axis = region.axes[i];
    const int64_t count = CountIndices(axis.ranges);
    box *= static_cast<double>(count);
    if (count < axis.size) {
      const std::string counted = Count(count, axis.name);
      parts.push_back(counted.substr(counted.find(' ') + 1) + " " + FormatRanges(axis.ranges, 3));
    } else if (axis.size > 1 && i + 1 < region.axes.size()) {
      whole.push_back(axis.name);
    }
  }
  // Chance leaves a few elements of a wrong block within their tolerance.
  const bool solid = static_cast<double>(region.count) >= 0.9 * box;
  std::string text = Join(parts, " and ");
  if (!whole.empty()) {
    const std::string last = whole.back();
    whole.pop_back();
    text += fmt::format("{}every {}{}{}", parts.empty() ? "" : " of ", Join(whole, ", "),
                        whole.empty() ? "" : " and ", last);
  }
  if (text.empty()) return solid ? "the whole output" : Count(region.count, "element");
  return solid ? text : fmt::format("{} in {}", Count(region.count, "element"), text);
}

std::string CommandFor(const CheckOptions& options) {
  std::vector<std::string> words{"heddle", "check"};
  if (!options.kernel.empty()) words.push_back(options.kernel);
  const auto add = [&](const char* flag, std::string_view value) {
    if (!value.empty()) words.insert(words.end(), {flag, std::string(value)});
  };
  add("--op", options.op);
  add("--call", options.call);
  add("--shape", options.shape);
  add("--dtype", options.dtype);
  add("--layout", options.layout);
  add("--activation", options.activation);
  add("--mesh", options.mesh);
  add("--device", options.device ? Name(*options.device) : "");
  add("--pointers", !options.pointers                      ? ""
                    : options.pointers == DeviceKind::kCpu ? "host"
                                                           : "device");
  for (const std::string& flag : options.compiler_flags) words.push_back("--flag=" + flag);
  for (const Path& source : options.extra_sources) add("--source", source.string());
  add("--timeout", options.timeout ? fmt::format("{}", *options.timeout) : "");
  add("--seed", options.seed != 0 ? std::to_string(options.seed) : "");
  if (options.thorough) words.emplace_back("--thorough");
  return ShellJoin(words);
}

}  // namespace heddle::check
