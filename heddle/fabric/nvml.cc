// NVML is opened on first use. The structures are declared here, in the versions whose numbers they
// carry, because the toolkit may come without nvml.h.

#include "heddle/fabric/nvml.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <set>

#include "heddle/core/error.h"
#include "heddle/core/shared_library.h"

namespace heddle::fabric {
namespace {

constexpr unsigned kMostLinks = 36;

struct PlatformInfo {
  unsigned version = 2U << 24 | sizeof(PlatformInfo);
  char ib_guid[16] = {};
  char chassis_serial_number[16] = {};
  unsigned char slot = 0;
  unsigned char tray = 0;
  unsigned char host = 0;
  unsigned char peer_type = 0;
  unsigned char module = 0;
};
static_assert(sizeof(PlatformInfo) == 44);

struct FabricInfo {
  unsigned version = 2U << 24 | sizeof(FabricInfo);
  unsigned char cluster[16] = {};
  int status = 0;
  unsigned clique = 0;
  unsigned char state = 0;
  unsigned health = 0;
};
static_assert(sizeof(FabricInfo) == 36);

// Whether the call exists and succeeded.
template <typename... Arguments>
bool Ask(const char* name, Arguments... arguments) {
  static const std::optional<SharedLibrary> kLibrary = []() -> std::optional<SharedLibrary> {
    try {
      return SharedLibrary("libnvidia-ml.so.1");
    } catch (const UsageError&) {
      return std::nullopt;
    }
  }();
  auto* function = kLibrary ? kLibrary->Find<int(Arguments...)>(name) : nullptr;
  return function != nullptr && function(arguments...) == 0;
}

std::string ImexChannels() {
  std::set<std::string> channels;
  std::error_code absent;
  for (const auto& entry :
       std::filesystem::directory_iterator("/dev/nvidia-caps-imex-channels", absent))
    channels.insert(entry.path().filename());
  // The driver takes the lowest that the user may open.
  return channels.empty() ? "none" : *channels.begin();
}

}  // namespace

void AskNvml(Gpu& gpu) {
  gpu.imex = ImexChannels();
  void* device = nullptr;
  if (!Ask("nvmlInit_v2") ||
      !Ask("nvmlDeviceGetHandleByPciBusId_v2", (gpu.pci + ".0").c_str(), &device))
    return;
  char driver[80] = {};
  if (Ask("nvmlSystemGetDriverVersion", driver, unsigned{sizeof(driver)})) gpu.driver = driver;

  if (PlatformInfo info;
      Ask("nvmlDeviceGetPlatformInfo", device, &info) && info.chassis_serial_number[0] != 0) {
    gpu.rack.assign(info.chassis_serial_number,
                    strnlen(info.chassis_serial_number, sizeof(info.chassis_serial_number)));
    // nvloom's plotter cuts a rack's id at a blank or a dash.
    std::replace_if(
        gpu.rack.begin(), gpu.rack.end(), [](unsigned char c) { return !std::isalnum(c); }, '_');
    gpu.position = fmt::format("tray {}, slot {}", info.tray, info.slot);
  }
  if (FabricInfo info; Ask("nvmlDeviceGetGpuFabricInfoV", device, &info) && info.state != 0) {
    gpu.fabric_state = info.state == 1    ? "not started"
                       : info.state == 2  ? "in progress"
                       : info.status == 0 ? "completed"
                                          : fmt::format("failed with NVML error {}", info.status);
    if (std::any_of(std::begin(info.cluster), std::end(info.cluster),
                    [](unsigned char byte) { return byte != 0; }))
      gpu.clique = fmt::format("{:02x}.{}", fmt::join(info.cluster, ""), info.clique);
  }
  for (unsigned link = 0; link < kMostLinks; ++link) {
    int active = 0;
    if (Ask("nvmlDeviceGetNvLinkState", device, link, &active))
      gpu.links = gpu.links.value_or(0) + active;
  }
}

}  // namespace heddle::fabric
