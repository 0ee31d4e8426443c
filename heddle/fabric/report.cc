#include "heddle/fabric/report.h"

#include <algorithm>
#include <numeric>

#include "heddle/core/statistics.h"
#include "heddle/fabric/names.h"

namespace heddle::fabric {

std::optional<Statistics> Result::statistics() const {
  std::vector<double> measured;
  std::copy_if(cells.begin(), cells.end(), std::back_inserter(measured),
               [](double value) { return value > 0; });
  if (measured.empty()) return std::nullopt;
  const double total = std::accumulate(measured.begin(), measured.end(), 0.0);
  const auto [min, max] = std::minmax_element(measured.begin(), measured.end());
  return Statistics{*min, total / static_cast<double>(measured.size()), Median(measured), *max,
                    total};
}

std::string Report::caveat() const {
  const Origin origin = OriginOf(*this);
  if (origin == Origin::kSimulation) return "simulated figures, from a model and not from hardware";
  return origin == Origin::kHost ? "host figures, from CPU memory and not from GPUs" : "";
}

}  // namespace heddle::fabric
