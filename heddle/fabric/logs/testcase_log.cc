#include <algorithm>

#include "heddle/core/text.h"
#include "heddle/fabric/logs/logs.h"
#include "heddle/fabric/names.h"
#include "heddle/fabric/tabulate.h"

namespace heddle::fabric {
namespace {

void AddFlows(Result result, Report& report) {
  for (size_t row = 0; row < result.rows.size(); ++row) {
    const std::string ends = ReplaceAll(result.rows[row], "->", " ");
    const Words words = Split(ends, " ");
    if (words.size() != 2 || !AsRank(words[0]) || !AsRank(words[1]) || result.cell(row, 0) == 0)
      continue;
    result.samples.push_back(
        {GpuAt(*AsRank(words[0])), GpuAt(*AsRank(words[1])), result.cell(row, 0)});
    GpuOf(report, std::max(*AsRank(words[0]), *AsRank(words[1])));
  }
  // Every rank sends once, so a ring or a bisection that was cut short is still unshared.
  if (result.name.starts_with("fully_random")) KeepUnshared(result.samples);
  report.results.push_back(std::move(result));
}

// For the results whose rows name racks or hosts.
void AddByLabels(Result result, const Entry& entry, Report& report) {
  const Topology topology(report.gpus);
  std::map<std::string, int> ranks;
  for (int rank = 0; rank < topology.size(); ++rank)
    ranks.try_emplace(
        entry.link == Link::kNetwork ? report.gpus[rank].host : topology.RackName(rank), rank);
  for (size_t row = 0; row < result.rows.size(); ++row) {
    const Words names = Split(result.rows[row], "+");
    if (!ranks.contains(std::string(names[0])) || !ranks.contains(std::string(names.back())))
      continue;
    const int first = ranks.at(std::string(names[0]));
    double sum = 0;
    for (size_t column = 0; column < result.columns.size(); ++column) {
      sum += result.cell(row, column);
      if (entry.pattern != Pattern::kRackToRack || result.cell(row, column) == 0 ||
          !ranks.contains(result.columns[column]))
        continue;
      const Place from = topology.Rack(ranks.at(result.columns[column]));
      const size_t paths =
          std::min(topology.RanksOf(from).size(), topology.RanksOf(topology.Rack(first)).size());
      result.samples.push_back(
          {from, topology.Rack(first), result.cell(row, column) / static_cast<double>(paths)});
    }
    if (sum == 0 || entry.pattern == Pattern::kRackToRack) continue;
    result.samples.push_back(
        entry.link == Link::kNetwork
            ? Sample{topology.Node(first), topology.Node(ranks.at(std::string(names.back()))), sum}
        : entry.pattern == Pattern::kAllToOne ? Sample{kEveryone, GpuAt(first), sum}
                                              : Sample{GpuAt(first), kEveryone, sum});
  }
  report.results.push_back(std::move(result));
}

void AddRowSums(Result result, bool inward, Report& report) {
  for (size_t row = 0; row < result.rows.size(); ++row) {
    double sum = 0;
    for (size_t column = 0; column < result.columns.size(); ++column)
      sum += result.cell(row, column);
    const std::optional<int> rank = AsRank(result.rows[row]);
    // A rich row that was cut short has lost part of its sum.
    const bool whole = result.columns.size() == 1 || row + 1 < result.rows.size() ||
                       result.rows.size() == result.columns.size();
    if (!rank || sum == 0 || !whole) continue;
    GpuOf(report, *rank);
    result.samples.push_back(
        {inward ? kEveryone : GpuAt(*rank), inward ? GpuAt(*rank) : kEveryone, sum});
  }
  report.results.push_back(std::move(result));
}

void AddNvloomResult(Result result, const Entry& entry, Report& report) {
  const Pattern pattern = entry.pattern;
  if (result.is_pairs) return AddPairs(std::move(result), /*rows_are_sources=*/false, report);
  if (result.is_crowded) return AddFlows(std::move(result), report);
  if (pattern == Pattern::kGpuToRack) return AddGpuToRack(std::move(result), report);
  if (entry.link == Link::kHost || entry.link == Link::kLocal)
    return AddNvbandwidthResult(std::move(result), report);
  if (entry.rack_aware || pattern == Pattern::kRackToRack || entry.link == Link::kNetwork)
    return AddByLabels(std::move(result), entry, report);
  if (pattern == Pattern::kEachAtOnce) return report.results.push_back(std::move(result));
  AddRowSums(std::move(result),
             pattern == Pattern::kAllToOne || (entry.link == Link::kMulticast && entry.model.read),
             report);
}

void ReadSetting(const Line& line, Report& report) {
  const size_t colon = line.text.find(": ");
  if (colon > 40) return;
  const std::string key(Trim(line.text.substr(0, colon)));
  const std::string value(Trim(line.text.substr(colon + 2)));
  if (key == "Back end") {
    report.backend = Split(value, " ")[0];
    return;
  }
  report.settings.emplace_back(key, value);
  if (const auto size = AsFigure(Split(value, " ")[0]);
      key == "Buffer size" && size && *size < 1e12)
    report.buffer_bytes = static_cast<int64_t>(*size) * (value.ends_with("MiB") ? 1 << 20 : 1);
}

// "[host:device]: text" is how nvloom reports wrong data and failed calls.
void ReadError(std::string_view line, Report& report) {
  Finding finding{causes::kError,
                  "the log holds the error " + std::string(Trim(line)).substr(0, 300)};
  for (int rank = 0; rank < std::ssize(report.gpus); ++rank) {
    if (Contains(line, "[" + report.gpus[rank].host + ":" +
                           std::to_string(report.gpus[rank].device) + "]:"))
      finding.gpus.push_back(rank);
  }
  if (!finding.gpus.empty() && report.incidents.size() < 8 && !Contains(Lower(line), "warn"))
    report.incidents.push_back(std::move(finding));
}

void ReadTestcase(Lines& lines, Report& report) {
  std::string name(lines[0].words[1]);
  const bool of_nvbandwidth = name.ends_with('.');
  if (of_nvbandwidth) name.pop_back();
  const size_t suffix = name.rfind("_iter_");
  const std::optional<int> repeat =
      suffix == std::string::npos
          ? std::nullopt
          : std::optional(AsRank(name.substr(suffix + 6)).value_or(kMostRanks));
  name = name.substr(0, suffix);
  if (report.backend.empty()) report.backend = of_nvbandwidth ? "nvbandwidth" : "nvloom";
  lines = lines.subspan(1);

  const auto known = Catalogue().find(name);
  const Entry entry = of_nvbandwidth || known == Catalogue().end()
                          ? Entry{.pattern = Pattern::kCustom,
                                  .link = of_nvbandwidth ? Link::kFabric : Link::kMixed}
                          : known->second;
  Result result = BlankResult(name, entry);
  result.repeat = repeat;
  if (!lines.empty() && Contains(lines[0].text, "WAIVED")) {
    result.waiver = "the log shows them as waived";
    return report.results.push_back(std::move(result));
  }
  if (entry.pattern == Pattern::kCsv) return report.omissions.push_back("the figures of " + name);
  if (!of_nvbandwidth) {
    ReadTable(lines, result, report);
    if (!result.rows.empty()) AddNvloomResult(std::move(result), entry, report);
    return;
  }
  // Of a bidirectional test's three matrices, the last is the total.
  int matrices = 0;
  while (!lines.empty() && !lines[0].StartsWith("Running")) {
    const bool is_caption = lines[0].text.ends_with("(GB/s)") ||
                            Contains(lines[0].text, "(GB/s) ") || Contains(lines[0].text, "(ns)");
    lines = lines.subspan(1);
    if (!is_caption) continue;
    ReadTable(lines, result, report);
    ++matrices;
  }
  result.is_pairs = false;
  if (result.rows.empty()) return;
  AddNvbandwidthResult(std::move(result), report);
  if (report.results.back().both_ways && matrices == 2) report.results.pop_back();
}

}  // namespace

void ReadTestcaseLog(Lines lines, Report& report) {
  const Lines all = lines;
  for (const Line& line : all) ReadGpuLine(line.text, report);
  bool in_header = true;
  while (!lines.empty()) {
    const Line& line = lines[0];
    if (line.StartsWith("Running") && line.words.size() == 2) {
      in_header = false;
      ReadTestcase(lines, report);
      continue;
    }
    if (line.StartsWith("Waived:") && lines.size() > 1 && lines[1].words.size() == 1)
      report.results.push_back(
          {.name = std::string(lines[1].words[0]), .waiver = "the log shows them as waived"});
    if (in_header && !line.StartsWith("Process") && !line.StartsWith("Device"))
      ReadSetting(line, report);
    lines = lines.subspan(1);
  }
  for (const Line& line : all) {
    if (Contains(line.text, "]: ")) ReadError(line.text, report);
  }
}

void ReadP2pLog(Lines lines, Report& report) {
  report.backend = "p2pBandwidthLatencyTest";
  while (!lines.empty()) {
    const std::string_view caption = lines[0].text;
    lines = lines.subspan(1);
    if (ReadGpuLine(caption, report) || !Contains(caption, "Bandwidth") ||
        !Contains(caption, "Matrix"))
      continue;
    const bool both_ways = Contains(caption, "Bidirectional");
    const bool staged = Contains(caption, "Disabled");
    Result result{.name = std::string(both_ways ? "bidirectional" : "unidirectional") +
                          (staged ? "_through_host" : "_p2p"),
                  .link = staged ? Link::kStaged : Link::kFabric,
                  .both_ways = both_ways};
    ReadTable(lines, result, report);
    if (!result.rows.empty())
      AddPairs(std::move(result), /*rows_are_sources=*/!Contains(caption, "Reads"), report);
  }
  const auto is_staged = [](const Result& result) { return result.link == Link::kStaged; };
  if (!std::all_of(report.results.begin(), report.results.end(), is_staged)) return;
  for (Result& result : report.results) result.link = Link::kMixed;
  report.omissions.emplace_back("peer access: the log has only copies through the host");
}

}  // namespace heddle::fabric
