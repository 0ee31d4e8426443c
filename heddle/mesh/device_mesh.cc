#include "heddle/mesh/device_mesh.h"

#include <fmt/format.h>

#include <map>

#include "heddle/comm/processes.h"
#include "heddle/comm/transport.h"
#include "heddle/comm/world.h"
#include "heddle/core/error.h"
#include "heddle/report/ranges.h"

namespace heddle {
namespace {

// So that errors can name a process's ranks.
void LabelProcesses(const std::vector<LogicalGpu>& gpus) {
  std::map<int, std::vector<int>> held;
  for (const LogicalGpu& gpu : gpus) held[comm::ProcessOf(gpu.device())].push_back(*gpu.rank());
  for (const auto& [process, ranks] : held)
    comm::World::Get().set_label(process,
                                 (ranks.size() > 1 ? "ranks " : "rank ") + FormatIndices(ranks));
}

}  // namespace

DeviceMesh::DeviceMesh(const MeshShape& shape, const MeshOptions& options, CallSite site)
    : DeviceMesh(AssignRanks(shape, options, site)) {}

DeviceMesh::DeviceMesh(State state) {
  for (int rank = 0; rank < state.shape.ranks(); ++rank) {
    if (!state.gpus[rank].is_remote()) state.local_ranks.push_back(rank);
  }
  state_ = std::make_shared<State>(std::move(state));
}

DeviceMesh::State DeviceMesh::AssignRanks(const MeshShape& shape, const MeshOptions& options,
                                          CallSite site) {
  const internal::CallScope scope(site);
  const bool alone = options.this_process_only || ProcessCount() == 1;
  comm::Devices devices = options.devices;
  if (devices.empty()) devices = {alone ? &DefaultDevice() : &comm::DeviceForThisProcess()};
  if (!alone) devices = comm::GatherDevices(devices, "DeviceMesh of " + shape.ToString());
  State state{shape};
  const size_t used = std::min<size_t>(devices.size(), shape.ranks());
  for (int rank = 0; rank < shape.ranks(); ++rank)
    state.gpus.emplace_back(*devices[rank * used / shape.ranks()], rank, options.memory_cap);
  state.devices = comm::Distinct(devices);
  if (!alone) LabelProcesses(state.gpus);
  return state;
}

std::string DeviceMesh::transport() const {
  const comm::Devices used = comm::DevicesOf(gpus());
  return used.size() == 1 ? "one kernel" : comm::TransportAmong(used).name();
}

const LogicalGpu& DeviceMesh::gpu(int rank) const {
  if (rank < 0 || rank >= ranks())
    throw UsageError(fmt::format("mesh {} has no rank {}", shape().ToString(), rank));
  return gpus()[rank];
}

DeviceMesh DeviceMesh::SubMesh(const std::vector<MeshAxis>& axes, int rank) const {
  Shape sizes;
  std::vector<std::string> names;
  std::vector<LogicalGpu> members;
  for (const int member : shape().Group(axes, rank)) members.push_back(gpu(member));
  for (const MeshAxis axis : axes) {
    sizes.push_back(shape().size(axis));
    if (!shape().names().empty()) names.push_back(shape().names()[axis.index]);
  }
  return DeviceMesh(
      State{MeshShape(std::move(sizes), std::move(names)), members, comm::DevicesOf(members)});
}

void DeviceMesh::Synchronize() const {
  // Every stream is drained, so that the mesh is usable again after a failure.
  std::exception_ptr first;
  for (const LogicalGpu& member : gpus()) {
    try {
      member.stream().Synchronize();
    } catch (...) {
      if (!first) first = std::current_exception();
    }
  }
  if (first) std::rethrow_exception(first);
}

bool DeviceMesh::operator==(const DeviceMesh& other) const {
  return state_ == other.state_ ||
         (shape().sizes() == other.shape().sizes() && gpus() == other.gpus());
}

}  // namespace heddle
