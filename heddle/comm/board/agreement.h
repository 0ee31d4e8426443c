#pragma once

#include <optional>
#include <span>

#include "heddle/comm/board/board.h"
#include "heddle/comm/matching.h"

namespace heddle::comm {

// The entries that have met: a collective's by position, or a send and then its receive.
using Meeting = std::span<Entry* const>;

// "all_reduce(sum) of float32[8] in group tp", with its rank and site.
Attendance AttendanceOf(const Entry& entry);

// Calls that do not fit together, or a value that is not finite.
std::optional<JobFault> FindDisagreement(Meeting meeting);

// A collective that comes from several lines. That is legal, but two swapped calls look the same.
std::optional<JobFault> FindDifferentSites(Meeting meeting);

}  // namespace heddle::comm
