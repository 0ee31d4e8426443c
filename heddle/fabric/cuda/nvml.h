#pragma once

#include "heddle/fabric/report.h"

namespace heddle::fabric {

// Adds what NVML and the host say about the GPU at `gpu.pci`: rack, driver, IMEX channels, clique,
// fabric state and links. What they do not tell stays empty.
void AskNvml(Gpu& gpu);

}  // namespace heddle::fabric
