// NVML is opened on first use, so the program starts without it. nvml.h gives only the types.

#include "heddle/fabric/cuda/nvml.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nvml.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <set>

#include "heddle/core/error.h"
#include "heddle/core/shared_library.h"

namespace heddle::fabric {
namespace {

// Twice what Hopper and Blackwell have, so that a later GPU's links are counted too.
constexpr unsigned kMostLinks = 36;

// Whether the driver has the function, and it succeeded.
template <typename Function, typename... Arguments>
bool Ask(const char* name, Arguments... arguments) {
  static const std::optional<SharedLibrary> kLibrary = []() -> std::optional<SharedLibrary> {
    try {
      return SharedLibrary("libnvidia-ml.so.1");
    } catch (const UsageError&) {
      return std::nullopt;
    }
  }();
  Function* function = kLibrary ? kLibrary->Find<Function>(name) : nullptr;
  return function != nullptr && function(arguments...) == NVML_SUCCESS;
}

#define HEDDLE_NVML(name, ...) Ask<decltype(name)>(#name __VA_OPT__(, ) __VA_ARGS__)

std::string ImexChannels() {
  std::set<std::string> channels;
  std::error_code absent;
  for (const auto& entry :
       std::filesystem::directory_iterator("/dev/nvidia-caps-imex-channels", absent))
    channels.insert(entry.path().filename());
  // The driver takes the lowest that the user may open.
  return channels.empty() ? "none" : *channels.begin();
}

void AddRack(nvmlDevice_t device, Gpu& gpu) {
  nvmlPlatformInfo_t info{.version = nvmlPlatformInfo_v2};
  if (!HEDDLE_NVML(nvmlDeviceGetPlatformInfo, device, &info) || info.chassisSerialNumber[0] == 0)
    return;
  const auto* serial = reinterpret_cast<const char*>(info.chassisSerialNumber);
  gpu.rack.assign(serial, strnlen(serial, sizeof(info.chassisSerialNumber)));
  // nvloom's plotter cuts a rack's id at a blank or a dash.
  std::replace_if(
      gpu.rack.begin(), gpu.rack.end(), [](unsigned char c) { return !std::isalnum(c); }, '_');
  gpu.position = fmt::format("tray {}, slot {}", info.trayIndex, info.slotNumber);
}

std::string DescribeFabricState(const nvmlGpuFabricInfoV_t& info) {
  if (info.state == NVML_GPU_FABRIC_STATE_NOT_STARTED) return "not started";
  if (info.state == NVML_GPU_FABRIC_STATE_IN_PROGRESS) return "in progress";
  if (info.status == NVML_SUCCESS) return "completed";
  return fmt::format("failed with NVML error {}", static_cast<int>(info.status));
}

void AddFabricState(nvmlDevice_t device, Gpu& gpu) {
  // Version 2 works with more drivers than version 3, which only adds a field at the end.
  nvmlGpuFabricInfoV_t info{.version = nvmlGpuFabricInfo_v2};
  if (!HEDDLE_NVML(nvmlDeviceGetGpuFabricInfoV, device, &info) ||
      info.state == NVML_GPU_FABRIC_STATE_NOT_SUPPORTED)
    return;
  gpu.fabric_state = DescribeFabricState(info);
  if (std::any_of(std::begin(info.clusterUuid), std::end(info.clusterUuid),
                  [](unsigned char byte) { return byte != 0; }))
    gpu.clique = fmt::format("{:02x}.{}", fmt::join(info.clusterUuid, ""), info.cliqueId);
}

void CountLinks(nvmlDevice_t device, Gpu& gpu) {
  for (unsigned link = 0; link < kMostLinks; ++link) {
    nvmlEnableState_t state = NVML_FEATURE_DISABLED;
    if (!HEDDLE_NVML(nvmlDeviceGetNvLinkState, device, link, &state)) continue;
    if (!gpu.links) gpu.links = 0;
    if (state == NVML_FEATURE_ENABLED) ++*gpu.links;
  }
}

}  // namespace

void AskNvml(Gpu& gpu) {
  gpu.imex = ImexChannels();
  nvmlDevice_t device = nullptr;
  if (!HEDDLE_NVML(nvmlInit_v2) ||
      !HEDDLE_NVML(nvmlDeviceGetHandleByPciBusId_v2, (gpu.pci + ".0").c_str(), &device))
    return;
  char driver[NVML_SYSTEM_DRIVER_VERSION_BUFFER_SIZE] = {};
  if (HEDDLE_NVML(nvmlSystemGetDriverVersion, driver, unsigned{sizeof(driver)}))
    gpu.driver = driver;
  AddRack(device, gpu);
  AddFabricState(device, gpu);
  CountLinks(device, gpu);
}

}  // namespace heddle::fabric
