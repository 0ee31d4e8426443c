#include "heddle/comm/sites.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <set>

#include "heddle/comm/world.h"
#include "heddle/core/channel.h"
#include "heddle/device/remote_device.h"

namespace heddle::comm {
namespace {

bool IsRemote(const Device* site) { return site->info().process.has_value(); }

std::string Pack(const DeviceInfo& info) {
  return PackFields(
      {std::string(Name(info.kind)), std::to_string(info.index), info.model, info.pci});
}

Device& RemoteSite(int process, const std::string& packed) {
  static auto& known = *new std::map<std::pair<int, std::string>, std::unique_ptr<Device>>;
  std::unique_ptr<Device>& site = known[{process, packed}];
  if (!site) {
    const std::vector<std::string> fields = UnpackFields(packed).value();
    site = NewRemoteDevice({.kind = ParseDeviceKind(fields[0]),
                            .index = std::stoi(fields[1]),
                            .model = fields[2],
                            .pci = fields[3],
                            .process = process});
  }
  return *site;
}

}  // namespace

Sites GatherSites(const Sites& own, const std::string& call) {
  World& world = World::Get();
  std::vector<std::string> offer;
  for (const Device* device : own) offer.push_back(Pack(device->info()));
  const std::vector<std::string> offers =
      world.AllGather(world.everyone(), call, PackFields(offer));
  Sites all;
  for (int process = 0; process < world.size(); ++process) {
    const std::vector<std::string> devices = UnpackFields(offers[process]).value();
    for (size_t i = 0; i < devices.size(); ++i)
      all.push_back(process == world.index() ? own[i] : &RemoteSite(process, devices[i]));
  }
  return all;
}

Device& DefaultSite() {
  if (CudaDeviceCount() == 0) return CpuDevice();
  return CudaDevice(World::Get().local_index() % CudaDeviceCount());
}

Sites Distinct(Sites sites) {
  std::set<Device*> seen;
  std::erase_if(sites, [&](Device* site) { return !seen.insert(site).second; });
  return sites;
}

Sites SitesOf(const std::vector<LogicalGpu>& gpus) {
  Sites sites;
  for (const LogicalGpu& gpu : gpus) sites.push_back(&gpu.device());
  return Distinct(std::move(sites));
}

int ProcessOf(const Device& site) {
  return site.info().process ? *site.info().process : World::Get().index();
}

std::vector<int> ProcessesOf(const Sites& sites) {
  std::set<int> processes;
  for (const Device* site : sites) processes.insert(ProcessOf(*site));
  return {processes.begin(), processes.end()};
}

bool AnyRemote(const Sites& sites) { return std::any_of(sites.begin(), sites.end(), IsRemote); }

bool AllRemote(const Sites& sites) { return std::all_of(sites.begin(), sites.end(), IsRemote); }

const LogicalGpu& StagingGpu(Device& site) {
  static std::mutex mutex;
  static auto& gpus = *new std::map<Device*, LogicalGpu>;
  const std::lock_guard lock(mutex);
  return gpus.try_emplace(&site, site).first->second;
}

}  // namespace heddle::comm
