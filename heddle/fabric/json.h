#pragma once

#include "heddle/fabric/report.h"

namespace heddle::fabric {

// For handing a GPU's description to another process.
std::string PackGpu(const Gpu& gpu);
Gpu UnpackGpu(const std::string& packed);

}  // namespace heddle::fabric
