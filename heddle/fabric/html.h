#pragma once

#include "heddle/fabric/fabric.h"

namespace heddle::fabric {

// One page with the diagnosis, and a heatmap of each result.
std::string ToHtml(const Report& report, const PlotOptions& options = {});

}  // namespace heddle::fabric
