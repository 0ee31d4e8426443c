#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "heddle/device/logical_gpu.h"
#include "heddle/mesh/mesh_shape.h"

namespace heddle {

struct MeshOptions {
  // Ranks are dealt to these in blocks of neighbours; one entry a rank gives any other map.
  // Empty means DefaultDevice().
  std::vector<Device*> devices;
  std::optional<int64_t> memory_cap;  // For each rank.
};

// A grid of logical GPUs. Copies of this handle refer to the same GPUs.
class DeviceMesh {
 public:
  explicit DeviceMesh(const MeshShape& shape, const MeshOptions& options = {});

  const MeshShape& shape() const { return state_->shape; }
  int ranks() const { return shape().ranks(); }
  const std::vector<LogicalGpu>& gpus() const { return state_->gpus; }
  const LogicalGpu& gpu(int rank) const;
  MeshAxis Axis(std::string_view name) const { return shape().Axis(name); }
  std::vector<std::vector<int>> Groups(MeshAxis axis) const { return shape().Groups({axis}); }

  // The mesh along `axes` that passes through `rank`. It shares this mesh's GPUs, and counts its
  // own ranks from 0.
  DeviceMesh SubMesh(const std::vector<MeshAxis>& axes, int rank = 0) const;

  // Blocks until every rank is idle, and throws the first failure.
  void Synchronize() const;

  bool operator==(const DeviceMesh& other) const;

 private:
  struct State {
    MeshShape shape;
    std::vector<LogicalGpu> gpus;
  };
  explicit DeviceMesh(State state) : state_(std::make_shared<State>(std::move(state))) {}

  std::shared_ptr<const State> state_;
};

}  // namespace heddle
