#pragma once

// Lists of what each rank does or holds, and which ranks stand out in them.

#include <functional>
#include <string>
#include <vector>

namespace heddle::job {

struct Activity {
  int rank;
  std::string what;  // Ranks agree if this is the same.
  std::string site;  // It may differ: the branches of an `if` can make the same call.
};

// "rank 3", "ranks 0, 2..7".
std::string NameRanks(const std::vector<int>& ranks);

// A line for each `what` and site with the ranks that are there, the rarest first. Each line comes
// after a line break. `name` turns the ranks into words.
std::string ListActivities(
    const std::vector<Activity>& activities,
    const std::function<std::string(const std::vector<int>&)>& name = NameRanks);

// The first of those with the most common `what`. `activities` must not be empty.
const Activity& MostCommon(const std::vector<Activity>& activities);

// The ranks whose `what` is not the most common one, or all ranks if there is a tie for that.
std::vector<int> FindOutliers(const std::vector<Activity>& activities);

}  // namespace heddle::job
