#include <fmt/format.h>

#include "heddle/cli/command.h"
#include "heddle/comm/mpi.h"
#include "heddle/comm/nccl_transport.h"
#include "heddle/core/build_info.h"
#include "heddle/core/error.h"
#include "heddle/core/files.h"
#include "heddle/core/sizes.h"
#include "heddle/device/device.h"
#include "heddle/kernels/cpu/simd.h"
#include "heddle/kernels/libraries.h"
#include "heddle/report/json.h"
#include "heddle/report/table.h"

namespace heddle::cli {
namespace {

struct Feature {
  std::string name;
  bool available;
  std::string detail;  // What it is, or why it is missing.
};

Feature Program(const std::string& name, const std::string& use) {
  const std::optional<Path> path = FindProgram(name);
  return {name, path.has_value(), path ? path->string() : "not on PATH; " + use};
}

Feature Library(const std::string& name, std::string (*describe)()) {
  try {
    return {name, true, describe()};
  } catch (const DeviceError& error) {
    return {name, false, error.what()};
  }
}

int Run(Console& console) {
  const BuildInfo& build = GetBuildInfo();
  Json json = NewJsonReport("info");
  std::vector<TableRow> devices;
  for (int index = -1; index < CudaDeviceCount(); ++index) {
    const Device& device = index < 0 ? CpuDevice() : CudaDevice(index);
    const DeviceInfo& info = device.info();
    devices.push_back({device.name(), info.model, FormatBytes(info.memory_bytes),
                       index < 0 ? fmt::format("{} threads", info.processors)
                                 : fmt::format("{} SMs, sm_{}", info.processors, info.capability)});
    json["devices"].push_back({{"name", device.name()},
                               {"model", info.model},
                               {"memory_bytes", info.memory_bytes},
                               {"processors", info.processors}});
  }
  std::vector<TableRow> features;
  for (const Feature& feature :
       {Feature{"cuda", build.has_cuda(), std::string(build.cuda)},
        Feature{"gpu", CudaDeviceCount() > 0,
                CudaDeviceCount() > 0 ? CudaDevice().info().model : WhyNoCuda()},
        Feature{"simd", true, std::string(Name(cpu::WidestInstructionSet()))},
        Library("mpi", [] { return comm::Mpi().Describe(); }), Library("nccl", comm::DescribeNccl),
        Library("cublaslt", DescribeCublas),
        Program("c++", "check compiles .cc kernels with it, or with $CXX"),
        Program("nvcc", "check compiles .cu kernels with it, or with the one in $CUDA_HOME")}) {
    features.push_back({feature.name, feature.available ? "yes" : "no", feature.detail});
    json["features"][feature.name] = {{"available", feature.available}, {"detail", feature.detail}};
  }
  console.Report(fmt::format("heddle {}\n\n{}\n{}", build.version, FormatTable(devices),
                             FormatTable(features)),
                 DumpJson(json));
  return kNothingFound;
}

}  // namespace

Subcommand InfoCommand() {
  return {.name = "info",
          .summary = "List the devices, and what this build has or lacks",
          .examples = {"heddle info --json -"},
          .run = Run};
}

}  // namespace heddle::cli
