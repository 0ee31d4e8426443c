#include "heddle/fabric/inventory.h"

#include <fmt/format.h>

#include <set>

#include "heddle/comm/nccl_transport.h"
#include "heddle/comm/transport.h"
#include "heddle/core/error.h"
#include "heddle/core/text.h"
#include "heddle/fabric/json.h"

namespace heddle::fabric {
namespace {

std::string WhyNoNccl() {
  try {
    comm::DescribeNccl();
    return {};
  } catch (const DeviceError& error) {
    return error.what();
  }
}

}  // namespace

Inventory::Inventory(ProcessGroup& processes, Hardware& hardware) : processes_(processes) {
  const std::vector<Device*> own = hardware.devices();
  const bool on_gpus = own[0]->kind() == DeviceKind::kCuda;
  const std::vector<std::string> answers = processes.Step("the preflight", [&] {
    std::vector<std::string> ranks;
    for (int gpu = 0; gpu < std::ssize(own); ++gpu) {
      const Capabilities a = hardware.Probe(gpu);
      ranks.push_back(PackFields({PackGpu(hardware.Describe(gpu)), on_gpus ? WhyNoNccl() : "",
                                  a.fabric_handles, a.egm, a.multicast, a.multicast_by_copy_engine,
                                  a.multicast_by_tma, a.tma, a.unreachable, a.egm_between_hosts}));
    }
    return PackFields(ranks);
  });
  for (const std::string& process : answers) {
    const std::vector<std::string> ranks = UnpackFields(process).value();
    for (const std::string& rank : ranks) {
      const std::vector<std::string> f = UnpackFields(rank).value();
      gpus.push_back(UnpackGpu(f[0]));
      capabilities_.push_back({f[2], f[3], f[4], f[5], f[6], f[7], f[8], f[9]});
      if (!f[1].empty()) no_all_reduce_ = f[1];
      if (f[2].empty() || !by_fabric_handles) continue;
      by_fabric_handles = false;
      sharing = fmt::format("descriptors, within a host only; rank {} has no fabric handles ({})",
                            gpus.size() - 1, f[2]);
    }
  }
  if (by_fabric_handles) sharing = "fabric handles";
  processes.Step("listing the devices", [&] {
    devices = comm::GatherDevices(own, "listing the devices");
    return "";
  });
  for (const Device* device : devices) {
    if (device->kind() != devices[0]->kind())
      throw DeviceError(fmt::format("process {} sees no GPU, or is the only one that does",
                                    comm::ProcessOf(*device)));
  }
  if (on_gpus && !comm::AreDistinctGpus(devices))
    no_all_reduce_ = "NCCL refuses ranks that share a GPU";
  no_multicast_ = WhyNoMulticast();
}

std::string Inventory::WhyUnreachable(int rank, int owner) const {
  if (rank == owner) return {};
  if (processes_.ShareAHost(rank, owner))
    return !gpus[owner].pci.empty() && Contains(capabilities_[rank].unreachable, gpus[owner].pci)
               ? "some GPUs have no peer access to each other"
               : "";
  if (!by_fabric_handles) return "memory is shared by " + sharing;
  return gpus[rank].clique == gpus[owner].clique && !gpus[rank].clique.empty()
             ? ""
             : "some hosts are not in one NVLink clique";
}

std::string Inventory::WhyNoMulticast() const {
  std::set<std::string> places;
  for (int rank = 0; rank < std::ssize(gpus); ++rank) {
    if (!capabilities_[rank].multicast.empty()) return capabilities_[rank].multicast;
    if (std::string reason = WhyUnreachable(rank, 0); !reason.empty()) return reason;
    if (!gpus[rank].pci.empty() && !places.insert(gpus[rank].host + gpus[rank].pci).second)
      return "ranks that share a GPU cannot form a multicast group";
  }
  return gpus.size() < 2 ? "multicast takes two ranks" : "";
}

std::string Inventory::WhyNot(const Copy& copy) const {
  if (copy.engine == Engine::kAllReduce) return no_all_reduce_;
  const Capabilities& executor = capabilities_[copy.executor()];
  for (const Endpoint& end : {copy.from, copy.to}) {
    std::string reason;
    if (end.memory == Memory::kMulticast) {
      const bool by_tma =
          copy.engine == Engine::kTmaMulticastStore || copy.engine == Engine::kTmaMulticastAdd;
      reason = !no_multicast_.empty()       ? no_multicast_
               : copy.engine == Engine::kCe ? executor.multicast_by_copy_engine
               : by_tma                     ? executor.multicast_by_tma
                                            : "";
    } else if (end.memory == Memory::kHost && end.rank != copy.executor()) {
      reason = "pinned host memory is only its own rank's";
    } else if (end.memory == Memory::kEgm && !capabilities_[end.rank].egm.empty()) {
      reason = capabilities_[end.rank].egm;
    } else if (end.memory == Memory::kEgm && !processes_.ShareAHost(copy.executor(), end.rank) &&
               !capabilities_[end.rank].egm_between_hosts.empty()) {
      reason = capabilities_[end.rank].egm_between_hosts;
    } else {
      reason = WhyUnreachable(copy.executor(), end.rank);
    }
    if (!reason.empty()) return reason;
  }
  return copy.engine == Engine::kTma ? executor.tma : "";
}

}  // namespace heddle::fabric
