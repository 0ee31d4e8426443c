#pragma once

#include <span>
#include <string>
#include <string_view>

#include "heddle/job/fault.h"

namespace heddle::job {

// A finding that the user has judged to be harmless.
struct Waiver {
  FaultKind kind;
  std::string site;  // As file:line, where the file may lack its leading folders. Empty: any.
};

// Takes KIND or KIND:FILE:LINE. Throws UsageError, also for a fault after which no job can go on.
Waiver ParseWaiver(std::string_view text);

// Whether a waiver names the kind, and one of the sites or none.
bool IsWaived(std::span<const Waiver> waivers, FaultKind kind, std::span<const std::string> sites);

}  // namespace heddle::job
