#pragma once

#include "heddle/harness/kernel.h"
#include "heddle/harness/options.h"

namespace heddle::harness {

// Kernel::WriteReproducer for a compiled kernel: one source file that needs only a compiler.
Reproducer ReproducerOf(const KernelFile& kernel, const ops::Signature& signature,
                        DeviceKind device, const ops::Problem& problem,
                        const std::vector<SavedTensor>& saved);

}  // namespace heddle::harness
