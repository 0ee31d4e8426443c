#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "heddle/core/error.h"
#include "heddle/core/text.h"
#include "heddle/fabric/logs/labels.h"
#include "heddle/fabric/logs/logs.h"
#include "heddle/fabric/topology.h"

namespace heddle::fabric {
namespace {

using Kind = Place::Kind;

Words Cells(const Line& line) {
  Words words = line.words;
  std::erase(words, "|");
  return words;
}

// The tools print two decimals, so a number with fewer has lost its end.
bool IsWholeCell(std::string_view word) {
  if (Contains(word, ";")) return word.ends_with(')');
  return word == "N/A" || (word.size() > 3 && word[word.size() - 3] == '.');
}

}  // namespace

void ReadTable(Lines& lines, Result& result, Report& report) {
  result.rows.clear();
  result.cells.clear();
  result.remarks.clear();
  Words header = lines.empty() ? Words() : Cells(lines[0]);
  if (!header.empty() && header[0] == "D\\D") header.erase(header.begin());
  result.columns.assign(header.begin(), header.end());
  if (header.empty()) return;
  // Other ranks' messages may stand between the rows.
  for (lines = lines.subspan(1); !lines.empty(); lines = lines.subspan(1)) {
    const Line& line = lines[0];
    Words words = Cells(line);
    const auto figure = [](std::string_view word) {
      return AsFigure(word.substr(0, word.find(';')));
    };
    if (line.may_be_cut && !words.empty() && !IsWholeCell(words.back())) words.pop_back();
    const bool is_row = words.size() > 1 && !line.StartsWith("SUM") &&
                        words.size() <= header.size() + 1 &&
                        std::all_of(words.begin() + 1, words.end(), figure);
    if (!is_row) {
      const bool ends = line.StartsWith("Min") || line.StartsWith("SUM") ||
                        line.StartsWith("Running") || line.StartsWith("Done") ||
                        line.StartsWith("ExecutionTime") || Contains(line.text, "(GB/s)") ||
                        Contains(line.text, "Matrix");
      if (ends) break;
      continue;
    }
    if (!result.rows.empty() && words[0] == result.rows[0]) break;
    if ((result.rows.size() + 1) * header.size() > size_t{kMostRanks} * kMostRanks)
      throw UsageError(result.name + " has too many cells");
    result.rows.emplace_back(words[0]);
    // A short row in the middle has lost cells, and nothing tells which.
    result.is_cut |= words.size() <= header.size();
    if (words.size() <= header.size() && lines.size() > 1) words.resize(1);
    words.resize(header.size() + 1, "N/A");
    for (size_t i = 1; i < words.size(); ++i) {
      result.cells.push_back(*figure(words[i]));
      if (!Contains(words[i], ";")) continue;
      result.remarks.resize(result.cells.size());
      result.remarks.back() = Between(words[i], ";", "");
    }
  }
  if (!result.remarks.empty()) result.remarks.resize(result.cells.size());
  if (lines.empty() && (result.is_cut || result.rows.size() < result.columns.size()) &&
      result.columns.size() > 1 && result.rows.size() != 1)
    report.omissions.push_back(
        fmt::format("whatever followed {}: the text ends there", result.name));
}

Gpu& GpuOf(Report& report, int rank) {
  if (rank < 0 || rank >= kMostRanks)
    throw UsageError(
        fmt::format("there is a rank {}, and heddle reads up to {}", rank, kMostRanks));
  while (std::ssize(report.gpus) <= rank)
    report.gpus.push_back({.device = static_cast<int>(report.gpus.size())});
  return report.gpus[rank];
}

bool ReadGpuLine(std::string_view line, Report& report) {
  line = Trim(line);
  if (const auto rank = AsRank(Between(line, "Device: ", ","));
      rank && line.starts_with("Device: ")) {
    Gpu& gpu = GpuOf(report, *rank);
    gpu.model = Between(line, ", ", ",");
    const auto field = [&](const char* name) { return Between(line, name, ","); };
    if (Contains(line, "pciBusID"))
      gpu.pci = fmt::format("{:0>8}:{:0>2}:{:0>2}", field("pciDomainID:"), field("pciBusID:"),
                            field("pciDeviceID:"));
    return true;
  }
  const bool has_process = line.starts_with("Process ");
  const auto rank =
      has_process ? AsRank(Between(line, "Process ", "(")) : AsRank(Between(line, "Device ", ":"));
  if (!rank || !(has_process || line.starts_with("Device "))) return false;
  Gpu& gpu = GpuOf(report, *rank);
  if (has_process) {
    gpu.host = Between(line, "(", ")");
    gpu.rack = Between(line, "rackGuid:", "");
    if (gpu.rack == "unknown") gpu.rack.clear();
    line = Between(line, "):", ";");
    gpu.device = AsRank(Between(line, "device", ":")).value_or(0);
  }
  line = Between(line, ":", "");
  const size_t open = line.rfind('(');
  const bool has_pci = open != std::string::npos && Contains(line.substr(open), ":");
  gpu.model = Trim(line.substr(0, has_pci ? open : line.size()));
  if (has_pci) gpu.pci = Between(line.substr(open), "(", ")");
  return true;
}

void AddPairs(Result result, bool rows_are_sources, Report& report) {
  const size_t size = std::max(result.rows.size(), result.columns.size());
  if (size == 0) return;
  GpuOf(report, static_cast<int>(std::min<size_t>(size, kMostRanks + 1)) - 1);
  // Labels place the rows where some are missing, unless they count from 1 or are no ranks at all.
  const bool labelled =
      !result.columns.empty() && result.columns[0] == "0" &&
      std::all_of(result.rows.begin(), result.rows.end(), [&](const std::string& row) {
        return AsRank(row).value_or(kMostRanks) < static_cast<int>(size);
      });
  result.is_cut |= result.rows.size() != result.columns.size();
  std::vector<double> cells(size * size);
  for (size_t i = 0; i < result.rows.size(); ++i) {
    const size_t row = labelled ? *AsRank(result.rows[i]) : i;
    for (size_t column = 0; column < result.columns.size(); ++column) {
      if (row != column || size == 1)
        cells[rows_are_sources ? column * size + row : row * size + column] =
            result.cell(i, column);
    }
  }
  result.cells = std::move(cells);
  result.remarks.clear();
  result.rows = result.columns = Numbers(size);
  result.is_pairs = true;
  report.results.push_back(std::move(result));
}

void AddPerGpu(Result result, Kind from, Kind to, Report& report) {
  for (int rank = 0; rank < std::ssize(result.cells); ++rank) {
    GpuOf(report, rank);
    const auto place = [&](Kind kind) { return Place{kind, kind == Kind::kGpu ? rank : 0}; };
    if (result.cells[rank] > 0)
      result.samples.push_back({place(from), place(to), result.cells[rank]});
  }
  report.results.push_back(std::move(result));
}

void AddGpuToRack(Result result, Report& report) {
  if (!result.rows.empty()) GpuOf(report, static_cast<int>(result.rows.size()) - 1);
  std::map<std::string, int> first_of_rack;
  for (int rank = 0; rank < std::ssize(report.gpus); ++rank)
    first_of_rack.try_emplace(report.gpus[rank].rack.empty() ? "unknown" : report.gpus[rank].rack,
                              rank);
  for (int rank = 0; rank < std::ssize(result.rows); ++rank) {
    double best_elsewhere = 0;
    for (size_t column = 0; column < result.columns.size(); ++column) {
      const double value = result.cell(rank, column);
      if (value == 0) continue;
      const auto peer =
          result.remarks.empty()
              ? std::nullopt
              : AsRank(Between(result.remarks[rank * result.columns.size() + column], "-", ")"));
      if (peer) {
        GpuOf(report, *peer);
        result.samples.push_back({GpuAt(rank), GpuAt(*peer), value});
      } else if (const auto rack = first_of_rack.find(result.columns[column]);
                 rack != first_of_rack.end()) {
        result.samples.push_back({GpuAt(rank), {Kind::kRack, rack->second}, value});
      } else {
        best_elsewhere = std::max(best_elsewhere, value);
      }
    }
    // Where racks are not known, only a GPU's best figures are alike from row to row.
    if (best_elsewhere > 0) result.samples.push_back({GpuAt(rank), kEveryone, best_elsewhere});
  }
  report.results.push_back(std::move(result));
}

void AddNvbandwidthResult(Result result, std::string_view caption, Report& report) {
  const std::string name = result.name;
  result.is_latency = Contains(name, "latency");
  if (Contains(name, "device_to_device")) {
    result.link = result.is_latency ? Link::kLatency : Link::kFabric;
    for (const char* half : {"Read1", "Read2", "Write1", "Write2"}) {
      if (Contains(caption, half)) return;
    }
    // Early versions print one matrix, with the figures of one direction.
    result.both_ways = Contains(name, "bidirectional") && Contains(Lower(caption), "total");
    // The row is the GPU that does the copy.
    return AddPairs(std::move(result), /*rows_are_sources=*/Contains(name, "write"), report);
  }
  const bool one_each = result.rows.size() == 1 || result.columns.size() == 1;
  const bool outward = Contains(name, "one_to_all") == Contains(name, "write");
  if (one_each && Contains(name, "local_copy")) {
    result.link = Link::kLocal;
    AddPerGpu(std::move(result), Kind::kGpu, Kind::kGpu, report);
  } else if (one_each && Contains(name, "host") && !Contains(name, "all")) {
    result.link = Link::kHost;
    const bool up = name.starts_with("host");
    AddPerGpu(std::move(result), up ? Kind::kHost : Kind::kGpu, up ? Kind::kGpu : Kind::kHost,
              report);
  } else if (one_each && result.is_fan()) {
    AddPerGpu(std::move(result), outward ? Kind::kGpu : Kind::kAll,
              outward ? Kind::kAll : Kind::kGpu, report);
  } else {
    // GPUs that copy at once share PCIe switches and sockets unevenly.
    if (!Contains(name, "host") || !Contains(name, "all"))
      report.omissions.push_back(name + ", whose figures cannot be set against each other");
    report.results.push_back(std::move(result));
  }
}

void AddPlainMatrix(Result result, Report& report) {
  const size_t rows = result.rows.size();
  const size_t columns = result.columns.size();
  if (rows > columns) {
    bool has_gaps = columns > 1;
    for (size_t row = 0; row < rows; ++row) has_gaps &= result.cell(row, row % columns) == 0;
    if (has_gaps)
      throw UsageError("it seems to hold several matrices; save each in a file of its own");
    return AddGpuToRack(std::move(result), report);
  }
  const auto direction = [](const std::string& label) {
    const std::string word = ReplaceAll(Lower(label), " ", "_");
    return word.starts_with("host") || word == "h2d" ? "host_to_device"
           : word.ends_with("host") || word == "d2h" ? "device_to_host"
                                                     : "";
  };
  const auto names_direction = [&](const std::string& label) { return *direction(label) != 0; };
  // A matrix of pairs that was cut short has a gap, or a local copy's much higher rate, on its
  // diagonal.
  bool has_diagonal = true;
  for (size_t i = 0; i < rows && columns > 1; ++i)
    has_diagonal &=
        result.cell(i, i) == 0 || result.cell(i, i) > 2 * result.cell(i, (i + 1) % columns);
  if (std::none_of(result.rows.begin(), result.rows.end(), names_direction) &&
      (rows == columns || has_diagonal)) {
    if (rows < columns)
      report.omissions.push_back(
          fmt::format("the paths from GPU {} on: the matrix ends there", rows));
    PlaceByLabels(result, report);
    return AddPairs(std::move(result), /*rows_are_sources=*/true, report);
  }
  for (size_t row = 0; row < rows; ++row) {
    const std::string way = direction(result.rows[row]);
    const auto first = result.cells.begin() + static_cast<int64_t>(row * columns);
    Result one{.name = way.empty() ? fmt::format("row_{}", row) : way,
               .rows = {"0"},
               .columns = Numbers(columns),
               .cells = {first, first + static_cast<int64_t>(columns)},
               .link = Link::kHost};
    AddPerGpu(std::move(one), way == "host_to_device" ? Kind::kHost : Kind::kGpu,
              way == "device_to_host" ? Kind::kHost : Kind::kGpu, report);
  }
}

}  // namespace heddle::fabric
