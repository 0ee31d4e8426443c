#pragma once

#include <memory>

#include "heddle/device/device.h"

namespace heddle {

// Stands in for the device of process `info.process`. Its tensors have a shape and no elements, and
// work on them is dropped, so every process can run the same code over all the ranks of a mesh.
std::unique_ptr<Device> NewRemoteDevice(const DeviceInfo& info);

}  // namespace heddle
