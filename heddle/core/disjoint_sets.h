#pragma once

#include <numeric>
#include <vector>

namespace heddle {

// Union-find over ranks.
class DisjointSets {
 public:
  explicit DisjointSets(int size) : parents_(size) {
    std::iota(parents_.begin(), parents_.end(), 0);
  }

  // The lowest rank of its set.
  int Root(int rank) {
    while (parents_[rank] != rank) {
      parents_[rank] = parents_[parents_[rank]];
      rank = parents_[rank];
    }
    return rank;
  }

  void Join(int a, int b) {
    const int first = Root(a);
    const int second = Root(b);
    parents_[std::max(first, second)] = std::min(first, second);
  }

  // In the order of their lowest ranks.
  std::vector<std::vector<int>> Sets() {
    std::vector<std::vector<int>> sets(parents_.size());
    for (int rank = 0; rank < std::ssize(parents_); ++rank) sets[Root(rank)].push_back(rank);
    std::erase_if(sets, [](const std::vector<int>& set) { return set.empty(); });
    return sets;
  }

 private:
  std::vector<int> parents_;
};

}  // namespace heddle
