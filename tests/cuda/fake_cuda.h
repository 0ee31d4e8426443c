#pragma once

// A CUDA runtime and driver with two GPUs, which replaces the real ones in the program that links
// it. Copies run at once in host memory, and kernels do not run.
//
// These calls fail the running test, as CUDA refuses them:
// - a plain copy that touches the pool of another GPU;
// - a record of an event in another GPU's stream, and a launch there;
// - a use of IPC memory that was opened for another GPU.
// So do these, which CUDA accepts, though they may use the wrong stream 0 or create a context:
// - any call on a stream, an event or memory while its GPU is not the current one.

#include <set>

namespace heddle::fake_cuda {

// Leaves the calling thread with no context, and clears UsedGpus.
void Reset(bool gpus_are_peers);

// What cudaGetDevice would give.
int CurrentGpu();

// The GPUs on which the calls since Reset needed a context.
std::set<int> UsedGpus();

// How many kernels have been launched, and IPC handles opened, since Reset.
int Launches();
int OpenedHandles();

}  // namespace heddle::fake_cuda
