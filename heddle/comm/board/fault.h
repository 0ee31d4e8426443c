#pragma once

#include <string>
#include <vector>

namespace heddle {

// What went wrong among the ranks of a job.
struct JobFault {
  std::string kind;                // A stable word; docs/launch.md lists them.
  std::vector<int> ranks;          // Those to blame.
  std::vector<std::string> sites;  // As file:line, those of `ranks` first.
  std::string message;             // A headline, and under it what each rank was doing.
};

}  // namespace heddle
