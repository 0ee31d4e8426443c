#pragma once

#include <string>
#include <vector>

namespace heddle {

// Something that one track did for a while. The spans of a track may nest.
struct TraceSpan {
  std::string category;
  std::string name;
  std::string detail;
  std::string track;
  int order = 0;  // Of the track among the others.
  int process = 0;
  double start = 0;  // Seconds, from any origin.
  double end = 0;
};

// Chrome's JSON trace format, which ui.perfetto.dev opens.
std::string ToPerfetto(std::vector<TraceSpan> spans);

// For handing spans to another process.
std::string PackSpans(const std::vector<TraceSpan>& spans);
std::vector<TraceSpan> UnpackSpans(const std::string& packed);

}  // namespace heddle
