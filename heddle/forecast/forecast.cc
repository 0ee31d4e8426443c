#include "heddle/forecast/forecast.h"

#include <fmt/format.h>

#include <cmath>

#include "heddle/core/error.h"
#include "heddle/fabric/fabric.h"

namespace heddle::forecast {
namespace {

struct Choice {
  const Gpu* gpu;
  bool measures;
  bool has_gpu_here;
};

Choice ChooseDevice(const Options& options, const std::string& model, Progress& progress) {
  const Gpu* here = GpuOfModel(model);
  const Gpu* gpu = options.gpu != nullptr ? options.gpu
                   : here != nullptr      ? here
                                          : &GpuNamed("h100");
  if (gpu != here && options.device != DeviceKind::kCpu) {
    const std::string why =
        model.empty() ? fmt::format("the PyTorch of {} sees no GPU", options.python)
                      : fmt::format("the GPU here, {}, is not {}", model, gpu->WithArticle());
    if (options.device == DeviceKind::kCuda) throw UsageError("--device cuda, but " + why);
    progress.Notice(fmt::format("heddle: {}, so all figures are modelled", why));
  }
  return {gpu, gpu == here, !model.empty()};
}

// `interpreter` is the one that has looked for a GPU, if it has not been used yet.
Observation Observe(const Options& options, const Cluster& cluster, const Choice& choice,
                    std::optional<Interpreter>& interpreter, Progress& progress) {
  const auto observe = [&](bool measures) {
    if (!interpreter || (choice.has_gpu_here && !measures))
      interpreter.emplace(options, cluster.nodes, /*hides_gpus=*/!measures, progress);
    Observation observation = interpreter->Observe(cluster, measures);
    interpreter.reset();
    return observation;
  };
  Observation first = observe(choice.measures);
  if (!first.exhausted_at) return first;
  const std::string what =
      fmt::format("ran out of memory on the GPU here, at {}", *first.exhausted_at);
  progress.Notice(
      fmt::format("heddle: the job {}, so it is run again with large operations skipped", what));
  Observation dry = observe(false);
  dry.exhausted_at = first.exhausted_at;
  dry.had_room = first.had_room;
  dry.notes.push_back(
      fmt::format("The job {}{}.", what,
                  first.had_room ? " (measured)" : ", which had less free than the cluster's"));
  if (dry.untested)
    dry.untested = fmt::format("the job {}. Without a GPU, {}", what, *dry.untested);
  return dry;
}

}  // namespace

Report Run(const Options& options, Progress& progress) {
  std::optional<fabric::Report> fabric;
  if (!options.fabric.empty()) {
    fabric = fabric::ParseReport(ReadFileOrPipe(options.fabric));
    LinkRange trial = UsualLinks(GpuNamed("h100"));
    TakeRatesFrom(*fabric, trial);  // So that a useless report is refused at once.
  }
  const bool hides_gpus = options.device == DeviceKind::kCpu;
  std::optional<Interpreter> interpreter(std::in_place, options, options.nodes.front(), hides_gpus,
                                         progress);
  const Choice choice = ChooseDevice(options, interpreter->FindGpu(), progress);
  Report report{.links = UsualLinks(*choice.gpu), .script = options.script};
  if (fabric) TakeRatesFrom(*fabric, report.links);
  for (const int nodes : options.nodes) {
    const Cluster cluster{
        choice.gpu, nodes, options.ranks_per_node,
        options.memory.value_or(std::llround(choice.gpu->memory_gib * (1 << 30)))};
    Forecast& forecast = report.forecasts.emplace_back(
        Judge(cluster, Observe(options, cluster, choice, interpreter, progress), report.links));
    if (fabric && !fabric->caveat().empty())
      forecast.notes.push_back(fmt::format("The rates of --fabric are {}.", fabric->caveat()));
  }
  return report;
}

}  // namespace heddle::forecast
