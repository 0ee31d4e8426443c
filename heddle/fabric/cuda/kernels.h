#pragma once

// All of these only enqueue, on the current device.

#include <cuda_runtime_api.h>

#include "heddle/fabric/hardware.h"

namespace heddle::fabric::kernels {

struct Tuning {
  int processors;
  std::optional<int> blocks;
  std::optional<int64_t> tma_chunk_bytes;
};

// Loads every kernel now: a first launch waits for the device, which behind a closed gate is for
// ever. Returns whether this build has the sm_90 instructions for this GPU.
bool Load();

// One pass by any engine that is a kernel of heddle's, latency apart.
void Pass(const Job& job, int pass, const Tuning& tuning, cudaStream_t stream);

// `hops` from hop `first` on, shared out over the multiprocessors, one after another.
void Walk(const std::byte* lines, int64_t first, int64_t hops, int processors, cudaStream_t stream);

void Fill(std::byte* data, int64_t bytes, uint32_t factor, cudaStream_t stream);

// `tally` is two words of device memory: the first wrong word's index, and how many there are.
void Verify(const std::byte* data, int64_t bytes, uint32_t factor, int64_t shift,
            unsigned long long* tally, cudaStream_t stream);

}  // namespace heddle::fabric::kernels
