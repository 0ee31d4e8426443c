#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "heddle/cli/fabric.h"
#include "heddle/comm/mpi.h"
#include "heddle/core/error.h"
#include "heddle/core/files.h"
#include "heddle/core/sizes.h"
#include "heddle/core/text.h"
#include "heddle/fabric/fabric.h"
#include "heddle/fabric/names.h"
#include "heddle/fabric/text.h"

namespace heddle::cli {
namespace {

using fabric::Report;
using Text = const std::string&;

constexpr auto kRequired = Option::Count::kRequired;

struct Arguments {
  Path file = "-";
  Path baseline;
  std::optional<double> expect;
  Path prometheus;
  fabric::PlotOptions plot;
};

RunFiles FilesOf(const Arguments& arguments) {
  RunFiles files;
  for (const Path& file : {arguments.file, arguments.baseline})
    files.Reads(file == "-" ? "/dev/stdin" : file);
  files.Writes(arguments.prometheus, OutputKind::kPrometheus);
  return files;
}

Report Load(const Path& file, const Arguments& arguments) {
  if (file == "-" && isatty(STDIN_FILENO))
    throw UsageError("name a file of results, or pipe one in");
  const std::string text = ReadFileOrPipe(file == "-" ? "/dev/stdin" : file);
  try {
    Report report = fabric::ParseReport(text);
    if (!arguments.expect) return report;
    report.expected_rate = arguments.expect;
    report.diagnosis = Diagnose(report);
    return report;
  } catch (const UsageError& error) {
    throw UsageError(fmt::format("cannot read {}: {}",
                                 file == "-" ? "standard input" : file.string(), error.what()));
  }
}

Subcommand Diagnose() {
  const auto arguments = std::make_shared<Arguments>();
  return {
      .name = "diagnose",
      .summary = "Name the faulty part from heddle's JSON, another tool's log, or a CSV matrix",
      .examples = {"heddle fabric diagnose nvbandwidth.log --expect 370"},
      .options = {{"file", "FILE", "The results (default: standard input)", Store(arguments->file)},
                  ExpectOption(arguments->expect),
                  PrometheusOption(arguments->prometheus)},
      .files = [arguments] { return FilesOf(*arguments); },
      .run =
          [arguments](Console& console) {
            const Report report = Load(arguments->file, *arguments);
            PublishFabric(report, arguments->prometheus, console);
            return StatusOf(report);
          }};
}

Subcommand Compare() {
  const auto arguments = std::make_shared<Arguments>();
  return {.name = "compare",
          .summary = "Say what has become slower since a baseline",
          .examples = {"heddle fabric compare accepted.json today.json"},
          .options = {{"old", "FILE", "The baseline", Store(arguments->baseline), kRequired},
                      {"new", "FILE", "The results to judge", Store(arguments->file), kRequired},
                      PrometheusOption(arguments->prometheus)},
          .files = [arguments] { return FilesOf(*arguments); },
          .run =
              [arguments](Console& console) {
                const Report baseline = Load(arguments->baseline, *arguments);
                Report report = Load(arguments->file, *arguments);
                report.diagnosis = fabric::Compare(baseline, report);
                PublishFabric(report, arguments->prometheus, console);
                return StatusOf(report);
              }};
}

template <typename Target>
Option NumberOption(const std::string& names, const std::string& help, Target& target) {
  return {names, "X", help,
          [names, &target](Text text) { target = ParseNumber(text, Split(names, ",").back()); }};
}

Subcommand Plot() {
  const auto arguments = std::make_shared<Arguments>();
  fabric::PlotOptions& plot = arguments->plot;
  const auto set_formats = [&plot](Text text) {
    const std::string lower = Lower(text);
    const std::vector<std::string_view> formats = Split(lower, ",");
    plot.formats.assign(formats.begin(), formats.end());
  };
  return {.name = "plot",
          .summary = "Draw heatmaps as PNG, SVG and one HTML page",
          .examples = {"heddle fabric -s pairwise | heddle fabric plot -p plots",
                       "heddle fabric plot results.txt --plot_size 40 -l 0 -u 800"},
          .options =
              {{"file", "FILE", "Anything that diagnose reads (default: standard input)",
                Store(arguments->file)},
               {"-p,--path", "DIR", "Where the files go (default: here)", Store(plot.folder)},
               NumberOption("-l,--heatmap_lower_limit",
                            "The palest colour's value (default: by the data)", plot.lower_limit),
               NumberOption("-u,--heatmap_upper_limit",
                            "The darkest colour's value (default: the largest)", plot.upper_limit),
               NumberOption("--title_fontsize", "Default: 32", plot.title_font_size),
               NumberOption("--legend_fontsize", "Default: 24", plot.legend_font_size),
               NumberOption("--data_fontsize_scaling_factor", "Default: 1", plot.data_font_scale),
               NumberOption("--plot_size",
                            "The width in inches of 100 dots (default: 12, or 24 for over 32 GPUs)",
                            plot.size),
               {"--file_format", "LIST", "Of png, svg, pdf and html (default: png,svg,html)",
                set_formats},
               {"--no_heatmap_data_labels", "", "Write no figures in the cells",
                [&plot](Text) { plot.data_labels = false; }},
               {"--filename_prefix", "TEXT", "Goes before each file's name", Store(plot.prefix)},
               {"--histogram", "", "Also draw a histogram of each result", Enable(plot.histogram)},
               {"--histogram_dynamic_min", "", "Start it at the smallest figure",
                Enable(plot.histogram_from_min)},
               {"--histogram_bins", "N", "Default: 20",
                [&plot](Text text) {
                  plot.histogram_bins = static_cast<int>(
                      std::clamp<int64_t>(ParseInteger(text, "--histogram_bins"), 0, 1 << 20));
                }},
               ExpectOption(arguments->expect)},
          .files = [arguments] { return FilesOf(*arguments); },
          .run =
              [arguments](Console& console) {
                const Report report = Load(arguments->file, *arguments);
                arguments->plot.files = &console.files();
                for (const Path& file : fabric::Plot(report, arguments->plot, console.progress()))
                  console.Print(OneLine(file.string()) + "\n");
                PublishFabric(report, {}, console);
                return kNothingFound;
              },
          .takes_abbreviations = true};
}

}  // namespace

Option ExpectOption(std::optional<double>& rate) {
  return {"--expect", "GBPS", "What one path should reach, as the matrices count it",
          [&rate](Text text) {
            rate = ParseNumber(text, "--expect");
            if (*rate <= 0) throw UsageError("--expect must be positive");
          }};
}

Option PrometheusOption(Path& file) {
  return {"--prometheus", "FILE", "Write metrics for the node exporter's text file collector",
          Store(file)};
}

void PublishFabric(const Report& report, const Path& prometheus, Console& console) {
  if (!prometheus.empty()) console.files().Write(prometheus, ToPrometheus(report));
  // mpirun gives its processes a terminal even when its own output goes to a file.
  const Style style = comm::Mpi::Launched() ? Style() : console.style();
  console.Report(fabric::DiagnosisText(report, style), console.wants_json() ? ToJson(report) : "");
}

int StatusOf(const Report& report) {
  const std::string& verdict = report.diagnosis.verdict;
  if (verdict == fabric::verdicts::kHealthy) return kNothingFound;
  return verdict == fabric::verdicts::kUntested ? kUnableToTest : kFaultFound;
}

std::vector<Subcommand> FabricFileCommands() { return {Diagnose(), Compare(), Plot()}; }

}  // namespace heddle::cli
