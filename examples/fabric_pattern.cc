// Runs a built-in testcase and a pattern of its own on a simulated rack that has one slow GPU.
// Without `simulate` and `faults`, and under mpirun, the same code measures real GPUs.
#include <iostream>

#include "heddle/heddle.h"

int main() {
  namespace fabric = heddle::fabric;
  // Each GPU writes to its next four neighbours, one distance at a time.
  const auto neighbours = [](const std::vector<fabric::Gpu>& gpus, uint64_t /*seed*/) {
    const auto count = static_cast<int>(gpus.size());
    std::vector<fabric::Measurement> plan(4);
    for (int distance = 1; distance <= 4; ++distance) {
      for (int rank = 0; rank < count; ++rank)
        plan[distance - 1].push_back(
            {.from = {rank}, .to = {(rank + distance) % count}, .engine = fabric::Engine::kSm});
    }
    return plan;
  };
  const fabric::Report report = fabric::Run({.testcases = {"bisect_device_to_device_write_sm"},
                                             .custom = {{"neighbours", neighbours}},
                                             .simulate = 72,
                                             .faults = {"gpu=17:0.8"}});
  for (const fabric::Result& result : report.results)
    std::cout << result.name << ": mean " << result.statistics()->mean << " GB/s, simulated\n";
  for (const fabric::Finding& finding : report.diagnosis.findings)
    std::cout << finding.detail << '\n';
  return report.diagnosis.gpus == std::vector{17} ? 0 : 1;
}
