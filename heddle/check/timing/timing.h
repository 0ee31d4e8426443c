#pragma once

#include "heddle/check/findings.h"
#include "heddle/check/reference_operation.h"
#include "heddle/check/request.h"

namespace heddle::check {

// A kernel that has passed.
struct Contestant {
  const Request& request;
  Device& device;
  harness::Kernel& kernel;
  const ops::Signature& forward;
  const ops::Signature* backward;       // Null unless its gradients have been checked.
  const ReferenceOperation* reference;  // Null for a built-in operation.
};

// Adds the times to `verdict`, or else the fault that a timed call has shown. Throws UsageError if
// the kernel cannot be timed.
void TimeKernel(const Contestant& contestant, Progress& progress, Verdict& verdict);

}  // namespace heddle::check
