#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "heddle/job/activity.h"

namespace heddle::job {

enum class FaultKind : uint8_t {
  kMismatch,
  kExit,
  kCrash,
  kDeadlock,
  kStall,
  kSilent,  // Others wait for a rank of which nothing is known.
  kDuplicateGpu,
  kMissingWait,
  kMayHang,
  kStridesIgnored,
  kFactorMisread,
  kCallSite,
  kNotFinite,
  kDrift,
  kFalseReplicate,
  kUnevenShards,
  kPartialRead,
  kParameterMixup,
  kEqualShards,
  kSameBatch,
};

// The stable word of reports, such as "call_site". docs/launch.md explains those that it can find.
std::string_view Name(FaultKind kind);

// Throws UsageError for any other word.
FaultKind ParseFaultKind(std::string_view name);

// What went wrong among the ranks of a job.
struct Fault {
  FaultKind kind;
  std::vector<int> ranks;          // Those to blame, in order.
  std::vector<std::string> sites;  // As file:line, those of `ranks` first.
  std::string message;             // A headline, and under it what each rank was doing.

  bool operator==(const Fault&) const = default;
};

// A fault whose message lists `activities` under the headline. Empty sites are left out.
Fault MakeFault(FaultKind kind, std::vector<int> blamed, const std::string& headline,
                const std::vector<Activity>& activities);

}  // namespace heddle::job
