#include "heddle/mesh/collect.h"

#include <deque>
#include <map>

#include "heddle/comm/devices.h"
#include "heddle/comm/routing.h"
#include "heddle/comm/world.h"
#include "heddle/core/channel.h"
#include "heddle/kernels/copy.h"

namespace heddle {

Tensor Assemble(const DeviceMesh& mesh, const std::vector<Tensor>& pieces,
                const std::vector<Shape>& offsets, const Shape& shape, const LogicalGpu& onto) {
  const DType dtype = pieces[0].dtype();
  if (!comm::AnyRemote(mesh.devices()) || comm::AllRemote(mesh.devices())) {
    Tensor whole(onto, shape, dtype);
    for (size_t i = 0; i < pieces.size(); ++i)
      Copy(pieces[i], whole.Slice(offsets[i], pieces[i].shape()));
    return whole;
  }
  std::map<int, Device*> homes;
  for (Device* device : mesh.devices()) homes.try_emplace(comm::ProcessOf(*device), device);
  std::vector<Tensor> wholes;
  for (const auto& [process, device] : homes)
    wholes.emplace_back(comm::StagingGpu(*device), shape, dtype);
  comm::Routing routing{"Gather", ReduceOp::kSum, comm::Singly(pieces), {wholes}};
  routing.Connect(offsets, {Shape(shape.size())});
  comm::Run(routing);
  return To(wholes[std::distance(homes.begin(), homes.find(comm::World::Get().index()))], onto);
}

std::vector<std::string> ShareNotes(const DeviceMesh& mesh, const std::string& call,
                                    const std::vector<std::string>& own) {
  if (!comm::AnyRemote(mesh.devices())) return own;
  if (comm::AllRemote(mesh.devices()))
    throw UsageError(call + ": the mesh has no rank in this process");
  const std::vector<int> processes = comm::ProcessesOf(mesh.devices());
  const std::vector<std::string> packed =
      comm::World::Get().AllGather(processes, call, PackFields(own));
  std::map<int, std::deque<std::string>> of_process;
  for (size_t i = 0; i < processes.size(); ++i) {
    const std::vector<std::string> notes = UnpackFields(packed[i]).value();
    of_process[processes[i]].assign(notes.begin(), notes.end());
  }
  std::vector<std::string> all;
  for (const LogicalGpu& gpu : mesh.gpus()) {
    std::deque<std::string>& notes = of_process[comm::ProcessOf(gpu.device())];
    all.push_back(notes.at(0));
    notes.pop_front();
  }
  return all;
}

}  // namespace heddle
