#include "heddle/device/timeline.h"

#include <atomic>
#include <chrono>
#include <map>
#include <mutex>

#include "heddle/core/error.h"

namespace heddle::timeline {
namespace {

std::atomic<bool> is_on;
std::mutex mutex;
std::vector<Interval::Entry> finished;

// Ties a device's clock to the system's.
struct Anchor {
  EventPtr event;
  double time;

  static Anchor On(Device& device) {
    const EventPtr event = device.NewStream()->RecordTimed();
    event->Synchronize();
    const auto now = std::chrono::system_clock::now().time_since_epoch();
    return {event, std::chrono::duration<double>(now).count()};
  }
};

}  // namespace

void Start() {
  if (is_on.exchange(true)) throw UsageError("a trace is being recorded already");
}

void Stop() noexcept {
  const std::lock_guard lock(mutex);
  is_on = false;
  finished.clear();
}

bool IsOn() { return is_on; }

std::vector<TraceSpan> Spans() {
  std::unique_lock lock(mutex);
  std::vector<Interval::Entry> entries = finished;
  lock.unlock();
  std::map<Device*, Anchor> anchors;
  std::vector<TraceSpan> spans;
  for (Interval::Entry& entry : entries) {
    Device& device = entry.gpu.device();
    if (!anchors.contains(&device)) anchors.emplace(&device, Anchor::On(device));
    const Anchor& anchor = anchors.at(&device);
    entry.span.start = anchor.time + entry.start->SecondsSince(*anchor.event);
    entry.span.end = anchor.time + entry.end->SecondsSince(*anchor.event);
    spans.push_back(std::move(entry.span));
  }
  return spans;
}

Interval::Interval(std::span<const LogicalGpu> gpus, std::string_view category,
                   std::string_view name, std::string_view detail) {
  if (!is_on) return;
  for (const LogicalGpu& gpu : gpus) {
    if (gpu.is_remote()) continue;
    entries_.push_back({gpu,
                        {.category = std::string(category),
                         .name = std::string(name),
                         .detail = std::string(detail),
                         .track = gpu.name(),
                         .order = gpu.rank().value_or(-1)},
                        gpu.stream().RecordTimed()});
  }
}

Interval::~Interval() {
  if (entries_.empty()) return;
  try {
    for (Entry& entry : entries_) entry.end = entry.gpu.stream().RecordTimed();
  } catch (const DeviceError&) {
    return;  // The next wait on that device reports it.
  }
  const std::lock_guard lock(mutex);
  if (is_on) finished.insert(finished.end(), entries_.begin(), entries_.end());
}

}  // namespace heddle::timeline
