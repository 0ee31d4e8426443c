#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "heddle/core/error.h"
#include "heddle/core/interrupt.h"
#include "heddle/core/run_files.h"
#include "heddle/core/text.h"
#include "heddle/fabric/chart.h"
#include "heddle/fabric/html.h"

namespace heddle::fabric {
namespace {

void RequireValid(const Report& report, const PlotOptions& options) {
  for (const std::string& format : options.formats) {
    if (format != "png" && format != "svg" && format != "pdf" && format != "html")
      throw UsageError(fmt::format("'{}' is no format. Say png, svg, pdf or html.", format));
  }
  const auto within = [](double value, double least, double most, const char* what) {
    if (!(value >= least && value <= most))
      throw UsageError(fmt::format("{} must be from {:g} to {:g}", what, least, most));
  };
  within(options.size.value_or(12), 4, 80, "the plot's size in inches");
  within(options.title_font_size, 4, 100, "the title's font size");
  within(options.legend_font_size, 4, 60, "the legend's font size");
  within(options.data_font_scale, 0.1, 10, "the data's font scaling");
  within(options.histogram_bins, 1, 1000, "the number of bins");
  if (Contains(options.prefix, "/"))
    throw UsageError("the prefix of the file names must not hold a slash; -p picks the folder");
  bool any = false;
  bool inside = false;
  for (const Result& result : report.results) {
    const std::optional<Statistics> statistics =
        result.csv.empty() ? result.statistics() : std::nullopt;
    if (statistics) any = true;
    if (statistics && statistics->max >= options.lower_limit.value_or(0) &&
        statistics->min <= options.upper_limit.value_or(HUGE_VAL))
      inside = true;
  }
  if (!any) throw UsageError("there is nothing to plot: no testcase has a matrix with a figure");
  if (!inside || options.lower_limit.value_or(0) >= options.upper_limit.value_or(HUGE_VAL))
    throw UsageError("the heatmap's limits exclude all the data");
}

// Names come from logs, and must not lead out of the folder.
std::string FileName(const Result& result, std::set<std::string>& taken) {
  std::string name =
      result.name.substr(0, 150) + (result.repeat ? fmt::format("_iter_{}", *result.repeat) : "");
  std::replace_if(
      name.begin(), name.end(), [](unsigned char c) { return !std::isalnum(c); }, '_');
  std::string unique = name;
  for (int copy = 2; !taken.insert(unique).second; ++copy)
    unique = fmt::format("{}_{}", name, copy);
  return unique;
}

}  // namespace

std::vector<Path> Plot(const Report& report, const PlotOptions& options, Progress& progress) {
  RequireValid(report, options);
  std::error_code error;
  std::filesystem::create_directories(options.folder, error);
  if (error)
    throw UsageError(
        fmt::format("cannot make the folder {}: {}", options.folder.string(), error.message()));
  std::vector<Path> files;
  RunFiles run_files = options.files != nullptr ? *options.files : RunFiles();
  const auto write = [&](const std::string& name, const std::string& bytes) {
    const Path wanted = options.folder / (options.prefix + name);
    run_files.Write(files.emplace_back(run_files.Choose(wanted)), bytes);
    if (files.back() != wanted) progress.Notice(NumberedNameNotice(wanted, files.back()));
  };
  const auto write_each = [&](const std::string& name, const Picture& picture) {
    for (const std::string& format : options.formats) {
      if (format != "html")
        write(name + "." + format, format == "png"   ? ToPng(picture)
                                   : format == "svg" ? ToSvg(picture)
                                                     : ToPdf(picture));
    }
  };
  std::set<std::string> taken;
  for (const Result& result : report.results) {
    ThrowIfInterrupted();
    if (!HasChart(result)) continue;
    const std::string name = FileName(result, taken);
    write_each(name, DrawChart(report, result, options, /*with_findings=*/true).picture);
    if (options.histogram) write_each(name + "_histogram", DrawHistogram(report, result, options));
  }
  if (std::ranges::count(options.formats, "html") > 0)
    write("fabric.html", ToHtml(report, options));
  return files;
}

}  // namespace heddle::fabric
