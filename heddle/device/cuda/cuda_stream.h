#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "heddle/device/cuda/device_scope.h"
#include "heddle/device/stream.h"

namespace heddle::cuda {

// What the streams of one GPU share. It lives as long as the process.
class Context {
 public:
  explicit Context(int index) : index_(index) {}

  // The first call opens the GPU, and may throw DeviceError.
  const PrimaryContext& Primary();

  // Pool and BorrowEvent need this GPU to be selected.

  // A pool of our own keeps freed memory for reuse, and leaves the settings of the default pool to
  // the host program.
  cudaMemPool_t Pool();

  // Collectives record many events, and making one costs as much as recording it.
  cudaEvent_t BorrowEvent(bool timed);
  void ReturnEvent(bool timed, cudaEvent_t event);

 private:
  int index_;
  std::mutex mutex_;
  std::optional<PrimaryContext> primary_;
  cudaMemPool_t pool_ = nullptr;
  std::vector<cudaEvent_t> spare_events_[2];  // Without timing, and with.
};

std::unique_ptr<Stream> NewStream(Context& context);
std::unique_ptr<Stream> AdoptStream(Context& context, cudaStream_t stream);

}  // namespace heddle::cuda
