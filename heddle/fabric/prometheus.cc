#include <fmt/format.h>

#include <algorithm>
#include <ctime>
#include <map>

#include "heddle/core/text.h"
#include "heddle/fabric/fabric.h"
#include "heddle/fabric/names.h"

namespace heddle::fabric {
namespace {

std::string Label(std::string_view name, const std::string& value) {
  return fmt::format(
      ",{}=\"{}\"", name,
      ReplaceAll(ReplaceAll(ReplaceAll(value, "\\", "\\\\"), "\"", "\\\""), "\n", "\\n"));
}

}  // namespace

std::string ToPrometheus(const Report& report) {
  std::string text;
  // Keyed by their labels, so that of a repeated testcase the last run stands.
  using Series = std::map<std::string, double>;
  const auto gauge = [&](std::string_view name, std::string_view help, const Series& series) {
    text +=
        fmt::format("# HELP heddle_fabric_{0} {1}\n# TYPE heddle_fabric_{0} gauge\n", name, help);
    for (const auto& [labels, value] : series)
      text += fmt::format("heddle_fabric_{}{{{}{}}} {}\n", name,
                          Label("backend", report.backend).substr(1), labels, value);
  };
  const Diagnosis& diagnosis = report.diagnosis;
  Series verdict_series;
  for (const char* verdict :
       {verdicts::kHealthy, verdicts::kDegraded, verdicts::kCorrupt, verdicts::kUntested})
    verdict_series[Label("verdict", verdict)] = diagnosis.verdict == verdict ? 1 : 0;
  gauge("verdict", "1 for the verdict of the last run.", verdict_series);

  Series blamed;
  for (int rank = 0; rank < std::ssize(report.gpus); ++rank) {
    const Gpu& gpu = report.gpus[rank];
    blamed[Label("rank", std::to_string(rank)) + Label("host", gpu.host) + Label("pci", gpu.pci) +
           Label("rack", gpu.rack)] =
        std::binary_search(diagnosis.gpus.begin(), diagnosis.gpus.end(), rank) ? 1 : 0;
  }
  gauge("gpu_blamed", "1 if the diagnosis blames this GPU.", blamed);

  Series rates;
  Series latencies;
  for (const Result& result : report.results) {
    const std::optional<Statistics> s = result.statistics();
    if (!s || !result.csv.empty()) continue;
    for (const auto& [name, value] :
         {std::pair{"min", s->min}, {"median", s->median}, {"max", s->max}})
      (result.is_latency ? latencies
                         : rates)[Label("testcase", result.name) + Label("statistic", name)] =
          value * (result.is_latency ? 1e-9 : 1e9);
  }
  gauge("bandwidth_bytes_per_second", "Over the cells of a testcase.", rates);
  gauge("latency_seconds", "Over the cells of a testcase.", latencies);
  gauge("corrupted_copies", "Copies that delivered wrong data.", {{"", report.corruptions.size()}});
  gauge("report_timestamp_seconds", "When this file was written.", {{"", std::time(nullptr)}});
  return text;
}

}  // namespace heddle::fabric
