#pragma once

#include <optional>
#include <string>
#include <vector>

#include "heddle/comm/board/fault.h"
#include "heddle/comm/matching.h"

namespace heddle::comm {

// "rank 3", "ranks 0, 2..7".
std::string NameRanks(const std::vector<int>& ranks);

// A fault whose message lists `present` under the headline. A site that is empty is left out.
JobFault Accuse(std::string kind, std::vector<int> blamed, const std::string& headline,
                const std::vector<Attendance>& present);

// Those who differ from the largest party in their `call`; everybody, if no party is the largest.
std::vector<int> OddOnes(const std::vector<Attendance>& group);

std::string PackFault(const JobFault& fault);
JobFault UnpackFault(std::string_view packed);

}  // namespace heddle::comm
