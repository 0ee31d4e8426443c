// Public.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "heddle/core/call_site.h"
#include "heddle/device/logical_gpu.h"
#include "heddle/mesh/mesh_shape.h"

namespace heddle {

struct MeshOptions {
  // This process's devices. Ranks are dealt to those of all processes, in blocks of neighbours; one
  // entry a rank gives any other map. Empty means a GPU, under a launcher the host's next one, or
  // else the CPU.
  std::vector<Device*> devices;
  std::optional<int64_t> memory_cap;  // For each rank.
  // Even under a launcher, keep every rank here and leave the other processes alone.
  bool this_process_only = false;
};

// A grid of logical GPUs. Copies of this handle refer to the same GPUs. Under mpirun or srun it
// spans the processes, and all must make it; see heddle/comm/processes.h.
class DeviceMesh {
 public:
  explicit DeviceMesh(const MeshShape& shape, const MeshOptions& options = {},
                      CallSite site = CallSite::Here());

  const MeshShape& shape() const { return state_->shape; }
  int ranks() const { return shape().ranks(); }
  const std::vector<LogicalGpu>& gpus() const { return state_->gpus; }
  const LogicalGpu& gpu(int rank) const;
  // The ranks that this process holds.
  const std::vector<int>& local_ranks() const { return state_->local_ranks; }
  // Those of every process that takes part, once each.
  const std::vector<Device*>& devices() const { return state_->devices; }
  // What carries a collective over all of them: "one kernel", "NCCL", "MPI" or "copies".
  std::string transport() const;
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
    std::vector<Device*> devices;
    std::vector<int> local_ranks;
  };
  explicit DeviceMesh(State state);
  static State AssignRanks(const MeshShape& shape, const MeshOptions& options, CallSite site);

  std::shared_ptr<const State> state_;
};

}  // namespace heddle
