#include "heddle/report/json.h"

#include "heddle/forecast/forecast.h"

namespace heddle::forecast {
namespace {

constexpr size_t kMostPlaces = 20;

Json MemoryJson(const Forecast& forecast) {
  const Trace& trace = forecast.fullest_rank();
  Json uses = Json::array();
  for (const MemoryUse& use : forecast.peak.uses) {
    Json places = Json::array();
    for (const MemoryUse::Place& place : use.places) {
      if (places.size() < kMostPlaces)
        places.push_back({{"site", place.site}, {"module", place.module}, {"bytes", place.bytes}});
    }
    uses.push_back({{"use", use.use}, {"bytes", use.bytes}, {"places", places}});
  }
  return {{"peak_allocated", trace.peak_allocated},
          {"peak_reserved", trace.peak_reserved},
          {"fits", forecast.fits},
          {"measured", forecast.is_measured},
          {"capacity", forecast.cluster.memory},
          {"overhead", forecast.cluster.overhead()},
          {"rank", trace.rank},
          {"step", forecast.peak.phase.step},
          {"phase", forecast.peak.phase.name},
          {"uses", uses}};
}

Json SharesJson(const std::vector<StepTime::Share>& shares) {
  Json list = Json::array();
  for (const StepTime::Share& share : shares) {
    list.push_back({{"operation", share.operation}, {"seconds", share.seconds}});
    if (!share.site.empty()) list.back()["site"] = share.site;
  }
  return list;
}

Json StepJson(const Forecast& forecast) {
  const StepTime& step = forecast.step;
  return {{"compute_seconds", step.compute},
          {"low_seconds", step.low},
          {"high_seconds", step.high},
          {"compute_measured", forecast.is_measured},
          {"bubble_seconds", step.bubble},
          {"exposed_seconds", step.exposed},
          {"exposed", SharesJson(step.exposed_calls)},
          {"operators", SharesJson(step.operators)}};
}

Json ForecastJson(const Forecast& forecast) {
  Json ranks = Json::array();
  for (const Forecast::Rank& rank : forecast.ranks) {
    ranks.push_back({{"rank", rank.trace.rank},
                     {"peak_allocated", rank.trace.peak_allocated},
                     {"peak_reserved", rank.trace.peak_reserved},
                     {"compute_seconds", rank.compute_seconds},
                     {"steps", rank.trace.step_count}});
  }
  return {{"nodes", forecast.cluster.nodes},
          {"ranks", forecast.cluster.ranks()},
          {"untested", forecast.untested ? Json(*forecast.untested) : Json()},
          {"memory", forecast.untested ? Json() : MemoryJson(forecast)},
          {"step", forecast.untested ? Json() : StepJson(forecast)},
          {"ranks_run", ranks},
          {"notes", forecast.notes}};
}

}  // namespace

std::string ToJson(const Report& report) {
  Json json = NewJsonReport("forecast");
  json["gpu"] = report.forecasts.back().cluster.gpu->name;
  json.update(ForecastJson(report.forecasts.back()));
  if (report.forecasts.size() > 1) {
    for (const Forecast& forecast : report.forecasts)
      json["scaling"].push_back(ForecastJson(forecast));
  }
  return DumpJson(json);
}

}  // namespace heddle::forecast
