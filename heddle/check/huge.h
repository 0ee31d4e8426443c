#pragma once

#include "heddle/check/findings.h"

namespace heddle::check {

// Runs the operation's shape of over 2^31 elements, and adds to the verdict. A float64 copy of so
// much would not fit, so the inputs repeat a small block along the data size, and so must the
// output.
void TryHugeShape(const ops::Signature& signature, harness::Kernel& kernel, Device& device,
                  Verdict& verdict);

}  // namespace heddle::check
