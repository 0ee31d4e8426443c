#pragma once

#include "heddle/fabric/fabric.h"
#include "heddle/report/picture.h"

namespace heddle::fabric {

// A result as a heatmap with its scale, rack boundaries and blamed parts.
struct Chart {
  Picture picture;
  Picture::Area cells;
  // For each row and column, in words.
  std::vector<std::string> rows;
  std::vector<std::string> columns;
};

// Whether the result is a matrix with at least one figure, as the functions below need.
bool HasChart(const Result& result);

Chart DrawChart(const Report& report, const Result& result, const PlotOptions& options,
                bool with_findings);
Picture DrawHistogram(const Report& report, const Result& result, const PlotOptions& options);

}  // namespace heddle::fabric
