#include "heddle/check/wording.h"

#include <fmt/format.h>

#include "heddle/core/text.h"

namespace heddle::check {

namespace {

std::string DescribeWorst(const Region& region) {
  const BadElement& worst = *region.worst;
  std::vector<std::string> place;
  if (region.axes[0].size > 1) place.push_back(fmt::format("rank {}", worst.rank));
  for (size_t i = 0; i < worst.index.size(); ++i)
    place.push_back(fmt::format("{} {}", region.axes[i + 1].name, worst.index[i]));
  return fmt::format("{}{}got {:.7g}, expected {:.7g} (tolerance {:.2g})", Join(place, ", "),
                     place.empty() ? "" : ": ", worst.actual, worst.expected, worst.tolerance);
}

std::string Spelt(const std::vector<std::pair<std::string, int64_t>>& sizes) {
  std::vector<std::string> words;
  for (const auto& [name, size] : sizes) words.push_back(fmt::format("{}={}", name, size));
  return Join(words, " ");
}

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

}  // namespace

std::string Sentence(const Region& region, std::string_view state) {
  const std::string subject = DescribeRegion(region);
  const std::string_view noun =
      Split(subject, " ")[std::isdigit(static_cast<unsigned char>(subject[0])) ? 1 : 0];
  const bool plural = noun.ends_with('s');
  return fmt::format("{} {} {}", subject,
                     state == "wrong" ? (plural ? "are" : "is")
                     : plural         ? "were"
                                      : "was",
                     state);
}

std::vector<TableRow> FactsOf(const Finding& finding) {
  std::vector<TableRow> rows;
  if (!finding.shape.empty())
    rows.push_back(
        {"shape",
         Spelt(finding.shape) + (finding.inputs.empty() ? "" : ", " + finding.inputs + " inputs")});
  if (!finding.smallest_shape.empty())
    rows.push_back({"smallest failing shape", Spelt(finding.smallest_shape)});
  const Region& bad = finding.bad;
  for (const BadAxis& axis : bad.axes) {
    if (axis.ranges.empty() || (axis.name == "rank" && axis.size == 1)) continue;
    rows.push_back({"bad " + axis.name, fmt::format("{} {}", FormatRanges(axis.ranges, 12),
                                                    CountIndices(axis.ranges) == axis.size
                                                        ? "(all)"
                                                        : fmt::format("(of {})", axis.size))});
  }
  if (bad.worst) {
    rows.push_back({"elements", fmt::format("{} of {}", bad.count, bad.compared)});
    rows.push_back({"worst", DescribeWorst(bad)});
  }
  if (!finding.rerun.empty()) rows.push_back({"rerun", finding.rerun});
  return rows;
}

std::string CommandFor(const CheckOptions& options) {
  std::vector<std::string> words{"heddle", "check"};
  if (!options.kernel.empty()) words.push_back(options.kernel);
  const auto add = [&](const char* flag, std::string_view value) {
    if (!value.empty()) words.insert(words.end(), {flag, std::string(value)});
  };
  add("--op", options.op);
  add("--reference", options.reference);
  for (const std::string& argument : options.arguments) add("--arg", argument);
  for (const std::string& setting : options.settings) add("--vary", setting);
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
  add("--grid", options.grid);
  add("--block", options.block);
  add("--shared", options.shared);
  add("--inputs", options.inputs.string());
  add("--atol", options.atol ? fmt::format("{}", *options.atol) : "");
  add("--rtol", options.rtol ? fmt::format("{}", *options.rtol) : "");
  if (options.huge) words.emplace_back("--huge");
  add("--timeout", options.timeout ? fmt::format("{}", *options.timeout) : "");
  add("--seed", options.seed != 0 ? std::to_string(options.seed) : "");
  if (options.thorough) words.emplace_back("--thorough");
  return ShellJoin(words);
}

}  // namespace heddle::check
