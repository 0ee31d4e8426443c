#pragma once

#include <map>

#include "heddle/check/speed.h"
#include "heddle/harness/stopwatch.h"

namespace heddle::check {

// The least time that a call could take, by the rates at which this device multiplies large
// matrices and copies. Each rate is measured when it is first needed.
class Limits {
 public:
  explicit Limits(const LogicalGpu& gpu) : stopwatch_(gpu) {}

  // Sets the limit, from the timing's operations, bytes and baseline.
  void Apply(const ops::Problem& problem, Timing& timing);

  // In words, the first rate of each kind that was measured.
  const std::vector<std::string>& rates() const { return rates_; }

 private:
  double ProductRate(const ops::Problem& problem);
  double CopyRate(double bytes);
  double MedianSeconds(const std::function<void()>& call) const;

  harness::Stopwatch stopwatch_;
  std::optional<double> product_rate_;
  std::map<int64_t, double> copy_rates_;  // By the size of the copy.
  std::vector<std::string> rates_;
};

}  // namespace heddle::check
