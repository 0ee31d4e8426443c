#pragma once

#include "heddle/check/findings.h"
#include "heddle/check/request.h"
#include "heddle/report/progress.h"

namespace heddle::check {

// Sweeps until a trial fails, names the cause, then allows for that fault and sweeps on, so that a
// second fault is not hidden behind the first. The report has no trials if the kernel gives none of
// the outputs, as happens with gradients.
Verdict Investigate(const ops::Signature& signature, harness::Kernel& kernel, Device& device,
                    const Request& request, Progress& progress);

// The same for one trial on one rank. `passed` is one that the kernel has got right before.
Verdict InvestigateTrial(const ops::Signature& signature, harness::Kernel& kernel, Device& device,
                         Request request, Progress& progress, const Trial& trial,
                         const Trial& passed);

}  // namespace heddle::check
