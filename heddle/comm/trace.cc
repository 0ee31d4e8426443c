#include "heddle/comm/trace.h"

#include "heddle/comm/world.h"
#include "heddle/core/files.h"
#include "heddle/device/timeline.h"

namespace heddle {

Trace::Trace() { timeline::Start(); }

Trace::~Trace() { timeline::Stop(); }

void Trace::Save(const Path& file, CallSite site) const {
  const internal::CallScope scope(site);
  comm::World& world = comm::World::Get();
  std::vector<TraceSpan> own = timeline::Spans();
  for (TraceSpan& span : own) span.process = world.index();
  std::vector<TraceSpan> all;
  for (const std::string& packed : world.Gather(world.everyone(), "Trace::Save", PackSpans(own))) {
    for (TraceSpan& span : UnpackSpans(packed)) all.push_back(std::move(span));
  }
  if (world.index() == 0) WriteFileAtomically(file, ToPerfetto(std::move(all)));
}

}  // namespace heddle
