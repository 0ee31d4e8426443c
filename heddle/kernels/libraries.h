#pragma once

#include <string>

namespace heddle {

// The cuBLASLt that large products use. Throws DeviceError with the reason if there is none.
std::string DescribeCublas();

}  // namespace heddle
