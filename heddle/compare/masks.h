#pragma once

#include <algorithm>
#include <cmath>
#include <span>

namespace heddle::compare {

// A mask's value, such as -10000 among attention scores, is no measure of the live values beside
// it. Masks are large, and stand clear of all that is live.
class Masks {
 public:
  template <typename T>
  explicit Masks(std::span<const T> values) {
    double smallest = INFINITY;
    bool has_plain_value = false;
    for (const double value : values) {
      if (!std::isfinite(value)) continue;
      smallest = std::min(smallest, std::abs(value));
      if (CouldBeMask(value)) continue;
      has_plain_value = true;
      largest_live_ = std::max(largest_live_, std::abs(value));
    }
    // Logits may all lie around -100, and are no masks for that.
    if (!has_plain_value && std::isfinite(smallest)) largest_live_ = smallest;
    for (double before = -1; before != largest_live_;) {
      before = largest_live_;
      for (const double value : values) {
        if (std::abs(value) < kGap * largest_live_)
          largest_live_ = std::max(largest_live_, std::abs(value));
      }
    }
  }

  // False for what is not finite, too.
  bool IsLive(double value) const { return std::abs(value) <= largest_live_; }

 private:
  // A mask is at least this many times as large as any live value.
  static constexpr double kGap = 4;
  // Swin masks with -100, the least in use.
  static constexpr double kMildestNegativeMask = -64;
  // Such a mask keeps an element from being a minimum. 10000 is 9984 in bf16.
  static constexpr double kMildestPositiveMask = 9900;

  static bool CouldBeMask(double value) {
    return value <= kMildestNegativeMask || value >= kMildestPositiveMask;
  }

  double largest_live_ = 0;
};

}  // namespace heddle::compare
