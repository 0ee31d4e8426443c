#include "heddle/fabric/csv_pattern.h"

#include <fmt/format.h>

#include <climits>

#include "heddle/core/error.h"
#include "heddle/core/files.h"
#include "heddle/core/sizes.h"
#include "heddle/core/text.h"
#include "heddle/fabric/logs/lines.h"

namespace heddle::fabric {
namespace {

enum Column : uint8_t {
  kId,
  kKind,
  kFrom,
  kTo,
  kIterations,
  kFromMemory,
  kToMemory,
  kDirection,
  kEngine,
  kSize,
  kComment
};

template <typename Value>
Value OneOf(const std::string& word, std::string_view what,
            const std::map<std::string, Value>& choices) {
  std::vector<std::string> names;
  for (const auto& [name, value] : choices) names.push_back(name);
  return choices.at(names[Choose(word, names, fmt::format("the {}", what))]);
}

int Within(const std::string& word, std::string_view what, int64_t least, int64_t most) {
  const int64_t value = ParseInteger(word, what);
  if (value < least || value > most)
    throw UsageError(fmt::format("{} is {}, and not from {} to {}", what, value, least, most));
  return static_cast<int>(value);
}

// Also writes the defaults into `fields`.
Copy ParseCopy(std::vector<std::string>& fields, const Options& options, int ranks) {
  const std::map<std::string, Memory> memories{
      {"device", Memory::kDevice}, {"egm", Memory::kEgm}, {"multicast", Memory::kMulticast}};
  const bool latency =
      OneOf<bool>(fields[kKind], "kind", {{"bandwidth", false}, {"latency", true}});
  if (fields[kIterations] == "default")
    fields[kIterations] = std::to_string(latency ? options.latency_iterations : options.iterations);
  Copy copy{{Within(fields[kFrom], "the source rank", 0, ranks - 1),
             OneOf(fields[kFromMemory], "source memory", memories)},
            {Within(fields[kTo], "the destination rank", 0, ranks - 1)},
            Engine::kLatency,
            true,
            Within(fields[kIterations], "the iteration count", 1, 1 << 24)};
  if (!latency) {
    copy.to.memory = OneOf(fields[kToMemory], "destination memory", memories);
    copy.read = OneOf<bool>(fields[kDirection], "direction", {{"read", true}, {"write", false}});
    copy.engine = OneOf<Engine>(fields[kEngine], "engine",
                                {{"ce", Engine::kCe},
                                 {"sm", Engine::kSm},
                                 {"tma", Engine::kTma},
                                 {"mc", Engine::kMulticastStore},
                                 {"multicast", Engine::kMulticastStore}});
    copy.bytes = fields[kSize] == "default" ? 512 << 20 : ParseBytes(fields[kSize], "the size");
    RequireBufferSize(copy.bytes, "the size");
    fields[kSize] = std::to_string(copy.bytes);
  }
  if (copy.from.memory == Memory::kMulticast)
    throw UsageError("reading multicast memory is a reduction, which a CSV pattern cannot ask for");
  if (copy.engine != Engine::kCe &&
      (copy.to.memory == Memory::kMulticast) != (copy.engine == Engine::kMulticastStore))
    throw UsageError("multicast memory is written by the engine mc or ce, and mc writes no other");
  return copy;
}

// So that a spreadsheet shows it, and neither computes nor splits it.
std::string AsText(std::string comment) {
  comment = Printable(ReplaceAll(ReplaceAll(comment, ",", ";"), "\"", "'"));
  return !comment.empty() && Contains("=+-@", comment.substr(0, 1)) ? "'" + comment : comment;
}

std::string ReadPatternFile(const Path& file) {
  const std::string bytes = ReadFile(file, 256 << 20);
  try {
    return NormaliseText(bytes);
  } catch (const UsageError& error) {
    throw UsageError(fmt::format("cannot read {}: {}", file.string(), error.what()));
  }
}

}  // namespace

void RequireBufferSize(int64_t bytes, std::string_view what) {
  if (bytes <= 0 || bytes % 128 != 0 || bytes > int64_t{1} << 40)
    throw UsageError(fmt::format(
        "{} is {} bytes, but must be a positive multiple of 128, up to 1 TiB", what, bytes));
}

CsvPattern::CsvPattern(const Options& options, int ranks) {
  const std::string text = ReadPatternFile(options.csv_input);
  const std::vector<std::string_view> lines = Split(text, "\n");
  std::map<int, std::pair<Measurement, std::vector<std::string>>> by_id;
  for (size_t i = 1; i < lines.size(); ++i) {
    std::vector<std::string> fields = SplitRecord(Lower(lines[i]), SeparatorOf(lines[i]));
    if (Join(fields, "").empty()) continue;
    try {
      if (fields.size() < kComment)
        throw UsageError(fmt::format("it has {}, and needs 10 and a comment",
                                     Count(std::ssize(fields), "field")));
      fields.resize(kComment + 1);
      auto& [measurement, echoes] =
          by_id[Within(fields[kId], "the measurement id", INT_MIN, INT_MAX)];
      measurement.push_back(ParseCopy(fields, options, ranks));
      for (size_t column = kToMemory; column < fields.size(); ++column)
        fields[column] = AsText(fields[column]);
      echoes.push_back(Join(fields, ", "));
    } catch (const UsageError& error) {
      throw UsageError(
          fmt::format("{}, line {}: {}", options.csv_input.string(), i + 1, error.what()));
    }
  }
  if (by_id.empty())
    throw UsageError(options.csv_input.string() +
                     " has no copies after its first line, which is taken for a header");
  for (auto& [id, group] : by_id) {
    plan_.push_back(std::move(group.first));
    lines_.push_back(std::move(group.second));
  }
}

void CsvPattern::Tabulate(const Figures& figures, const std::string& caveat, Result& result) const {
  result.csv = fmt::format(
      "measurement_id, bandwidth/latency, gpu_src_id, gpu_dst_id, iteration_count, mem_src_type, "
      "mem_dst_type, "
      "write/read, ce/sm/multicast, buffer_size, comment, result [GB/s] [ns]{}\n",
      caveat.empty() ? "" : " (" + std::string(Split(caveat, ",")[0]) + ")");
  result.columns = {"0"};
  for (size_t m = 0; m < plan_.size(); ++m) {
    for (size_t i = 0; i < plan_[m].size(); ++i) {
      const double figure = m < figures.size() ? figures[m][i] : 0;
      result.csv +=
          fmt::format("{}, {}\n", lines_[m][i], figure > 0 ? fmt::format("{:.2f}", figure) : "N/A");
      result.rows.push_back(fmt::format("{}->{}", plan_[m][i].from.rank, plan_[m][i].to.rank));
      result.cells.push_back(figure);
    }
  }
}

}  // namespace heddle::fabric
