#pragma once

namespace heddle::cpu_gpus {

// From now on a large tensor starts as zeros, and takes the host's memory only where it is written.
void UseSparseMemory();

}  // namespace heddle::cpu_gpus
