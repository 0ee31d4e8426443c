#pragma once

#include <cmath>
#include <cstdint>
#include <utility>

#include "heddle/core/portable.h"

namespace heddle {

// The `index`th word of the SplitMix64 sequence that `seed` picks. Any word can be had at once, so
// threads and GPUs draw the same values however they split the work.
HEDDLE_PORTABLE uint64_t RandomWord(uint64_t seed, uint64_t index) {
  uint64_t z = seed * 0xd1342543de82ef95ULL + (index + 1) * 0x9e3779b97f4a7c15ULL;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9ULL;
  z = (z ^ (z >> 27)) * 0x94d049bb133111ebULL;
  return z ^ (z >> 31);
}

// A draw from N(0, 1), by Box and Muller's transform.
HEDDLE_PORTABLE double RandomNormal(uint64_t seed, uint64_t index) {
  const uint64_t word = RandomWord(seed, index);
  const double radius = (static_cast<double>(word >> 32) + 0.5) * 0x1p-32;
  const double turn = static_cast<double>(word & 0xffffffffU) * 0x1p-32;
  return sqrt(-2 * log(radius)) * cos(6.283185307179586 * turn);
}

// A seeded sequence that, unlike <random>'s distributions, is the same with every compiler.
class Random {
 public:
  explicit Random(uint64_t seed) : seed_(seed) {}

  uint64_t Next() { return RandomWord(seed_, index_++); }

  // From `low` to `high`, both included.
  int64_t Between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(Next() % static_cast<uint64_t>(high - low + 1));
  }

  template <typename List>
  auto Pick(const List& list) {
    return list[Between(0, static_cast<int64_t>(list.size()) - 1)];
  }

  template <typename List>
  void Shuffle(List& list) {
    for (auto i = static_cast<int64_t>(list.size()) - 1; i > 0; --i) {
      std::swap(list[i], list[Between(0, i)]);
    }
  }

 private:
  uint64_t seed_;
  uint64_t index_ = 0;
};

}  // namespace heddle
