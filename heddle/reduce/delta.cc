#include "heddle/reduce/delta.h"

#include <algorithm>

namespace heddle::reduce {

void Delta::Add(double weight, bool failed_before) {
  open_.push_back(items_.size());
  items_.push_back({std::max(weight, 1.0), failed_before ? 0.9 : kUntouched});
}

double Delta::ChanceNeeded(size_t item) const {
  // The first doubt counts as this many outcomes.
  constexpr double kConviction = 4;
  if (items_[item].doubt != kUntouched) return items_[item].doubt;
  return (static_cast<double>(refused_) + kConviction * first_doubt_) /
         (static_cast<double>(taken_ + refused_) + kConviction);
}

Delta::Batch Delta::Next(const std::function<Offer(size_t)>& offer) {
  std::erase_if(open_, [&](size_t item) { return items_[item].closed; });
  std::stable_sort(open_.begin(), open_.end(),
                   [&](size_t a, size_t b) { return ChanceNeeded(a) < ChanceNeeded(b); });
  Batch batch;
  double weight = 0;
  for (const size_t index : open_) {
    Item& item = items_[index];
    if (item.held) continue;
    if (!batch.empty() && (weight + item.weight) * (1 - ChanceNeeded(index)) <= weight) break;
    const Offer answer = offer(index);
    item.closed = answer == Offer::kNever;
    if (answer != Offer::kTaken) continue;
    item.held = true;
    weight += item.weight;
    batch.push_back(index);
  }
  return batch;
}

void Delta::Succeeded(const Batch& batch) {
  for (const size_t index : batch) items_[index].closed = true;
  taken_ += batch.size();
}

void Delta::Failed(const Batch& batch) {
  double all_harmless = 1;
  for (const size_t index : batch) all_harmless *= 1 - ChanceNeeded(index);
  for (const size_t index : batch) {
    Item& item = items_[index];
    item.doubt = std::min(ChanceNeeded(index) / (1 - all_harmless), 0.999);
    item.held = false;
    item.closed = batch.size() == 1;
  }
  if (batch.size() == 1) ++refused_;
}

void Delta::Release(const Batch& batch) {
  for (const size_t index : batch) items_[index].held = false;
}

void Delta::Superseded(const Batch& batch) {
  for (const size_t index : batch) {
    items_[index].doubt = 0.02 / static_cast<double>(batch.size());
    items_[index].held = false;
  }
}

}  // namespace heddle::reduce
