#include "heddle/report/perfetto.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "heddle/report/json.h"

namespace heddle {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TraceSpan, category, name, detail, track, order, process, start,
                                   end)

std::string ToPerfetto(std::vector<TraceSpan> spans) {
  // Perfetto wants a span before those inside it.
  std::stable_sort(spans.begin(), spans.end(), [](const TraceSpan& a, const TraceSpan& b) {
    return std::tie(a.start, b.end) < std::tie(b.start, a.end);
  });
  std::map<std::tuple<int, int, std::string>, int> threads;
  for (const TraceSpan& span : spans) threads[{span.process, span.order, span.track}] = 0;

  Json events = Json::array();
  const auto label = [&](const char* what, int process, int thread, const std::string& name) {
    events.push_back({{"ph", "M"},
                      {"name", what},
                      {"pid", process},
                      {"tid", thread},
                      {"args", {{"name", name}}}});
  };
  // Perfetto takes the id 0 for the kernel's own.
  int count = 0;
  int last_process = -1;
  for (auto& [key, thread] : threads) {
    const auto& [process, order, track] = key;
    thread = ++count;
    if (process != std::exchange(last_process, process))
      label("process_name", process + 1, thread, "process " + std::to_string(process));
    label("thread_name", process + 1, thread, track);
  }
  // Whole microseconds add up exactly, so a span that ends with its parent stays inside it.
  const auto micros = [&](double time) { return std::llround((time - spans[0].start) * 1e6); };
  for (const TraceSpan& span : spans) {
    events.push_back({{"ph", "X"},
                      {"cat", span.category},
                      {"name", span.name},
                      {"pid", span.process + 1},
                      {"tid", threads[{span.process, span.order, span.track}]},
                      {"ts", micros(span.start)},
                      {"dur", micros(span.end) - micros(span.start)},
                      {"args", {{"detail", span.detail}}}});
  }
  return DumpJson({{"schema", 1}, {"traceEvents", std::move(events)}});
}

std::string PackSpans(const std::vector<TraceSpan>& spans) {
  std::string packed;
  nlohmann::json::to_cbor(spans, packed);
  return packed;
}

std::vector<TraceSpan> UnpackSpans(const std::string& packed) {
  return nlohmann::json::from_cbor(packed);
}

}  // namespace heddle
