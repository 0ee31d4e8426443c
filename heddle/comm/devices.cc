#include "heddle/comm/devices.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <set>

#include "heddle/comm/world.h"
#include "heddle/core/channel.h"
#include "heddle/device/remote_device.h"

namespace heddle::comm {
namespace {

bool IsRemote(const Device* device) { return device->info().process.has_value(); }

std::string Pack(const DeviceInfo& info) {
  return PackFields(
      {std::string(Name(info.kind)), std::to_string(info.index), info.model, info.pci});
}

Device& RemoteDevice(int process, const std::string& packed) {
  static auto& known = *new std::map<std::pair<int, std::string>, std::unique_ptr<Device>>;
  std::unique_ptr<Device>& device = known[{process, packed}];
  if (!device) {
    const std::vector<std::string> fields = UnpackFields(packed).value();
    device = NewRemoteDevice({.kind = ParseDeviceKind(fields[0]),
                              .index = std::stoi(fields[1]),
                              .model = fields[2],
                              .pci = fields[3],
                              .process = process});
  }
  return *device;
}

}  // namespace

Devices GatherDevices(const Devices& own, const std::string& call) {
  World& world = World::Get();
  std::vector<std::string> offer;
  for (const Device* device : own) offer.push_back(Pack(device->info()));
  const std::vector<std::string> offers =
      world.AllGather(world.everyone(), call, PackFields(offer));
  Devices all;
  for (int process = 0; process < world.size(); ++process) {
    const std::vector<std::string> devices = UnpackFields(offers[process]).value();
    for (size_t i = 0; i < devices.size(); ++i)
      all.push_back(process == world.index() ? own[i] : &RemoteDevice(process, devices[i]));
  }
  return all;
}

Device& DeviceForThisProcess() {
  if (CudaDeviceCount() == 0) return CpuDevice();
  return CudaDevice(World::Get().local_index() % CudaDeviceCount());
}

Devices Distinct(Devices devices) {
  std::set<Device*> seen;
  std::erase_if(devices, [&](Device* device) { return !seen.insert(device).second; });
  return devices;
}

Devices DevicesOf(const std::vector<LogicalGpu>& gpus) {
  Devices devices;
  for (const LogicalGpu& gpu : gpus) devices.push_back(&gpu.device());
  return Distinct(std::move(devices));
}

int ProcessOf(const Device& device) {
  return device.info().process ? *device.info().process : World::Get().index();
}

std::vector<int> ProcessesOf(const Devices& devices) {
  std::set<int> processes;
  for (const Device* device : devices) processes.insert(ProcessOf(*device));
  return {processes.begin(), processes.end()};
}

bool AnyRemote(const Devices& devices) {
  return std::any_of(devices.begin(), devices.end(), IsRemote);
}

bool AllRemote(const Devices& devices) {
  return std::all_of(devices.begin(), devices.end(), IsRemote);
}

const LogicalGpu& StagingGpu(Device& device) {
  static std::mutex mutex;
  static auto& gpus = *new std::map<Device*, LogicalGpu>;
  const std::lock_guard lock(mutex);
  return gpus.try_emplace(&device, device).first->second;
}

}  // namespace heddle::comm
