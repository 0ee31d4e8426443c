#pragma once

#include <benchmark/benchmark.h>

#include <functional>

#include "heddle/core/deadline.h"
#include "heddle/device/device.h"

namespace heddle {

// Skips the benchmark, and returns null, if the machine has no such device.
inline Device* DeviceFor(benchmark::State& state, DeviceKind kind) {
  if (kind == DeviceKind::kCpu || CudaDeviceCount() > 0) return &GetDevice(kind);
  state.SkipWithError("no GPU");
  return nullptr;
}

// Times `batch` calls of `enqueue` and one of `wait` by the host's clock, after a warm-up.
inline void TimeCalls(benchmark::State& state, int batch, const std::function<void()>& enqueue,
                      const std::function<void()>& wait) {
  const auto seconds_a_call = [&] {
    const double start = Now();
    for (int call = 0; call < batch; ++call) enqueue();
    wait();
    return (Now() - start) / batch;
  };
  seconds_a_call();
  for ([[maybe_unused]] auto iteration : state) state.SetIterationTime(seconds_a_call());
}

// The median of seven repetitions is the figure to quote.
inline void Repeated(benchmark::internal::Benchmark* benchmark) {
  benchmark->UseManualTime()->Unit(benchmark::kMicrosecond)->Repetitions(7)->ReportAggregatesOnly();
}

}  // namespace heddle
