#pragma once

#include <algorithm>
#include <climits>

#include "heddle/core/error.h"
#include "heddle/core/sizes.h"
#include "heddle/device/cuda/device_scope.h"
#include "heddle/device/cuda/runtime.h"
#include "heddle/device/logical_gpu.h"

namespace heddle::cuda {

struct LaunchShape {
  int64_t blocks;
  int threads;
  int shared_bytes = 0;
  int blocks_y = 1;
};

template <typename... Params>
void Launch(const LogicalGpu& gpu, void (*kernel)(Params...), LaunchShape shape,
            const std::type_identity_t<Params>&... params) {
  if (shape.blocks > INT_MAX) throw UsageError("the problem needs over 2^31 thread blocks");
  const StreamScope scope(gpu.stream());
  if (shape.shared_bytes > 48 << 10) {
    Check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               shape.shared_bytes),
          "asking for shared memory");
  }
  kernel<<<dim3(shape.blocks, shape.blocks_y), shape.threads, shape.shared_bytes, scope.native()>>>(
      params...);
  Check(cudaGetLastError(), "launching one of heddle's kernels");
}

// For kernels that loop over `count` items from ThreadIndex() in steps of ThreadCount().
inline constexpr int kLoopThreads = 256;
inline LaunchShape LoopOver(int64_t count) {
  return {std::min<int64_t>(CeilDiv(count, kLoopThreads), 1 << 20), kLoopThreads};
}

__device__ inline int64_t ThreadIndex() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ inline int64_t ThreadCount() { return int64_t{gridDim.x} * blockDim.x; }

}  // namespace heddle::cuda
