#pragma once

// What PyTorch asks of the `cuda` device apart from operators. These sources are compiled against
// the user's PyTorch on first use, since its C++ interface changes with every release.

#include <ATen/core/Generator.h>
#include <c10/core/Stream.h>

namespace heddle::cpu_gpus {

// Gives `cuda` without an index the current one. Throws for a GPU that the node lacks.
c10::Device Resolve(c10::Device device);

c10::StreamId CurrentStream(c10::Device gpu);

// A CPU generator for one operator. As on a GPU, its numbers follow from the seed and the offset of
// `generator`, which is by default the GPU's own, and the offset then moves on.
at::Generator Draw(const std::optional<at::Generator>& generator, c10::Device gpu);

void InstallDevices(int count);

}  // namespace heddle::cpu_gpus
