#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

namespace heddle::reduce {

// Probabilistic delta debugging (ProbDD), weighted by size. Each item has a doubt: the chance that
// taking it loses the failure. A batch is the run of least doubtful items with the largest expected
// gain, and a batch that fails raises its items' doubts by Bayes' rule. Items that no test has
// touched share one doubt, which follows how their fellows have fared.
class Delta {
 public:
  using Batch = std::vector<size_t>;
  enum class Offer : uint8_t { kTaken, kNotNow, kNever };

  explicit Delta(double first_doubt) : first_doubt_(first_doubt) {}

  // Items are numbered from 0, and of equally doubtful ones the earlier goes first.
  void Add(double weight, bool failed_before);

  // Empty when no item is open. `offer` is asked about each item before it joins. The batch's items
  // are held until its outcome is told, so several batches can be under test.
  Batch Next(const std::function<Offer(size_t)>& offer);

  void Succeeded(const Batch& batch);
  void Failed(const Batch& batch);
  // It was not tested after all.
  void Release(const Batch& batch);
  // It succeeded, but another batch was taken first; it will be tried again on top of that one.
  void Superseded(const Batch& batch);

 private:
  static constexpr double kUntouched = -1;
  struct Item {
    double weight;
    double doubt;
    bool held = false;
    bool closed = false;
  };

  double ChanceNeeded(size_t item) const;

  double first_doubt_;
  std::vector<Item> items_;
  std::vector<size_t> open_;
  size_t taken_ = 0;
  size_t refused_ = 0;
};

}  // namespace heddle::reduce
