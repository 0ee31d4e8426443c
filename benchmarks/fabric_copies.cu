// heddle fabric's local and host copies on one GPU, each beside a plain cudaMemcpyAsync.
// Both move 512 MiB 16 times between two events; each figure is the median of 3 such samples.

#include <algorithm>
#include <cstdio>

#include "heddle/device/cuda/device_scope.h"
#include "heddle/device/cuda/runtime.h"
#include "heddle/heddle.h"

namespace {

using heddle::cuda::Check;

constexpr size_t kBytes = 512 << 20;
constexpr int kPasses = 16;

double MedianOfThree(const std::function<double()>& sample) {
  double samples[] = {sample(), sample(), sample()};
  std::sort(samples, samples + 3);
  return samples[1];
}

double PlainRate(void* to, const void* from) {
  const heddle::LogicalGpu gpu(heddle::CudaDevice());
  const heddle::cuda::StreamScope scope(gpu.stream());
  const auto copy = [&] {
    Check(cudaMemcpyAsync(to, from, kBytes, cudaMemcpyDefault, scope.native()), "copying");
  };
  return MedianOfThree([&] {
    copy();
    const heddle::EventPtr start = gpu.stream().RecordTimed();
    for (int pass = 0; pass < kPasses; ++pass) copy();
    return 1e-9 * kBytes * kPasses / gpu.stream().RecordTimed()->SecondsSince(*start);
  });
}

}  // namespace

int main() {
  const heddle::LogicalGpu gpu(heddle::CudaDevice());
  const heddle::Tensor a = RandomNormal(gpu, {kBytes / 4}, heddle::DType::kF32, 1);
  const heddle::Tensor b = Clone(a, gpu);
  void* host = nullptr;
  Check(cudaMallocHost(&host, kBytes), "pinning");
  gpu.stream().Synchronize();
  const std::tuple<std::string, void*, void*> paths[] = {{"device_local_copy", b.data(), a.data()},
                                                         {"device_to_host_memcpy", host, a.data()},
                                                         {"host_to_device_memcpy", b.data(), host}};
  for (const auto& [path, to, from] : paths) {
    std::printf("%-22s cudaMemcpyAsync %7.1f", path.c_str(), PlainRate(to, from));
    for (const std::string engine : {"ce", "sm", "tma"}) {
      const std::string name =
          path == "device_local_copy" && engine == "ce" ? path : path + "_" + engine;
      std::printf("  %s %7.1f", engine.c_str(), MedianOfThree([&] {
                    return heddle::fabric::Run({.testcases = {name}}).results[0].cells.at(0);
                  }));
    }
    std::printf(" GB/s\n");
  }
}
