// Times and verifies a copy kernel of its own, from every GPU to every GPU. Without a GPU it does
// the same on the host back end.
#include <cstring>
#include <iostream>

#include "heddle/heddle.h"

__global__ void CopyWords(uint32_t* to, const uint32_t* from, int64_t count) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < count) to[i] = from[i];
}

int main() {
  namespace fabric = heddle::fabric;
  fabric::Testcase testcase{.name = "word_copy"};
  testcase.pattern = [](const std::vector<fabric::Gpu>& gpus, uint64_t /*seed*/) {
    std::vector<fabric::Measurement> plan;
    for (int from = 0; from < std::ssize(gpus); ++from) {
      for (int to = 0; to < std::ssize(gpus); ++to)
        plan.push_back({{{from}, {to}, fabric::Engine::kCustom}});
    }
    return plan;
  };
  testcase.kernel = [](const fabric::KernelCall& call) {
    if (call.device == heddle::DeviceKind::kCpu) {
      std::memcpy(call.to, call.from, call.bytes);
      return;
    }
    CopyWords<<<(call.bytes / 4 + 255) / 256, 256, 0, static_cast<cudaStream_t>(call.stream)>>>(
        static_cast<uint32_t*>(call.to), static_cast<const uint32_t*>(call.from), call.bytes / 4);
  };
  fabric::Options options{.custom = {testcase}};
  options.device = heddle::DefaultDevice().kind();  // With no GPU, the host back end.
  const fabric::Report report = fabric::Run(options);
  if (heddle::ProcessIndex() == 0) std::cout << ToText(report);
  return report.diagnosis.verdict == "healthy" ? 0 : 1;
}
