#include "heddle/mesh/device_mesh.h"

#include <fmt/core.h>

#include "heddle/core/error.h"

namespace heddle {

DeviceMesh::DeviceMesh(const MeshShape& shape, const MeshOptions& options) {
  const std::vector<Device*> devices =
      options.devices.empty() ? std::vector{&DefaultDevice()} : options.devices;
  State state{shape, {}};
  const size_t used = std::min<size_t>(devices.size(), shape.ranks());
  for (int rank = 0; rank < shape.ranks(); ++rank) {
    state.gpus.emplace_back(*devices[rank * used / shape.ranks()], rank, options.memory_cap);
  }
  state_ = std::make_shared<State>(std::move(state));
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
  return DeviceMesh(State{MeshShape(std::move(sizes), std::move(names)), std::move(members)});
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
