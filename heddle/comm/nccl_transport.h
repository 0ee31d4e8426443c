#pragma once

// Defined in cuda/, or in no_cuda.cc, where they throw DeviceError.

#include <string>
#include <vector>

#include "heddle/comm/transport.h"

namespace heddle::comm {

// The devices are distinct GPUs.
Transport& NcclAmong(const Devices& devices);

// TimeAllReduces among such devices.
double TimeNcclAllReduces(const Devices& devices, const std::vector<Tensor>& inputs,
                          const std::vector<Tensor>& outputs, int count);

// "NCCL 2.28.9". Throws DeviceError if it cannot be opened.
std::string DescribeNccl();

}  // namespace heddle::comm
