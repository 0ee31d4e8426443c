#pragma once

#include <string>
#include <vector>

#include "heddle/comm/devices.h"
#include "heddle/tensor/tensor.h"

namespace heddle::comm {

// Moves bytes among a list of devices. Its tensors are contiguous and lie on StagingGpus. Every
// process of the devices makes the same call, which blocks until its own part is done, and which
// `call` names in errors.
class Transport {
 public:
  struct Message {
    Tensor from;
    Tensor to;
  };

  virtual ~Transport() = default;

  virtual std::string name() const = 0;

  virtual void SendReceive(const std::string& call, const std::vector<Message>& messages) = 0;

  // Sums one tensor of each device in place. Returns false, having done nothing, unless the
  // transport has a call of its own for that.
  virtual bool Sum(const std::string& /*call*/, const std::vector<Tensor>& /*terms*/) {
    return false;
  }
};

// NCCL among distinct GPUs. Otherwise, or if $HEDDLE_TRANSPORT is "host", copies within a process
// and MPI through host memory between processes.
Transport& TransportAmong(const Devices& devices);

// Whether NCCL would take the devices: it refuses two ranks on one GPU.
bool AreDistinctGpus(const Devices& devices);

// The seconds that `count` sums of the inputs into the outputs take, after one more to warm up.
// There is one tensor of each for each device. Among GPUs they are NCCL's own calls, back to back,
// and timed by the first of this process's GPUs.
double TimeAllReduces(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs,
                      int count);

}  // namespace heddle::comm
