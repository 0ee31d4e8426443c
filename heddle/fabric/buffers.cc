#include "heddle/fabric/buffers.h"

#include <deque>

namespace heddle::fabric {

void Buffers::Provide(const BufferUses& uses) {
  BufferUses importers;
  std::vector<BufferId> new_multicast;
  for (auto [id, ranks] : uses) {
    if (!mapped_by_.contains(id)) importers[id] = {};
    if (!mapped_by_.contains(id) && id.memory == Memory::kMulticast) {
      new_multicast.push_back(id);
      for (int rank = 0; rank < processes_.ranks(); ++rank) ranks.insert(rank);
    }
    mapped_by_[id].insert(processes_.ProcessOf(id.rank));
    for (const int rank : ranks) {
      if (mapped_by_[id].insert(processes_.ProcessOf(rank)).second)
        importers[id].insert(processes_.ProcessOf(rank));
    }
  }
  if (importers.empty()) return;

  // Nothing is sent until all have allocated, so running out of memory leaves no descriptor unread.
  processes_.Step("allocating", [&] {
    for (const auto& [id, processes] : importers) {
      if (Owns(id) && !owned_.contains(id))
        owned_[id] = hardware_.Allocate(id.rank - processes_.first_rank(), id.memory, id.bytes);
    }
    return "";
  });
  const std::vector<std::string> exports = processes_.Step("exporting", [&] {
    std::vector<std::string> handles;
    for (const auto& [id, processes] : importers) {
      if (!Owns(id) || processes.empty()) continue;
      const Handle handle = owned_.at(id)->Export();
      handles.push_back(
          PackFields({handle.bytes, handle.descriptor < 0 ? "" : "with a descriptor"}));
      for (const int process : processes) {
        if (handle.descriptor >= 0) processes_.SendDescriptor(process, handle.descriptor);
      }
    }
    return PackFields(handles);
  });
  processes_.Step("importing", [&] {
    std::deque<std::tuple<BufferId, std::string, Descriptor>> arrivals;
    std::vector<std::vector<std::string>> handles;
    for (const std::string& packed : exports) handles.push_back(UnpackFields(packed).value());
    std::vector<size_t> next(exports.size());
    for (const auto& [id, processes] : importers) {
      if (processes.empty()) continue;
      const int owner = processes_.ProcessOf(id.rank);
      const std::vector<std::string> handle =
          UnpackFields(handles[owner].at(next[owner]++)).value();
      if (processes.contains(processes_.ProcessOf(processes_.first_rank())))
        arrivals.emplace_back(
            id, handle[0], handle[1].empty() ? Descriptor() : processes_.ReceiveDescriptor(owner));
    }
    for (const auto& [id, bytes, descriptor] : arrivals)
      imported_[id] = hardware_.Import(id.rank, id.memory, id.bytes, {bytes, descriptor.get()});
    for (const BufferId& id : new_multicast) (Owns(id) ? owned_ : imported_).at(id)->AddGpus();
    return "";
  });
  if (new_multicast.empty()) return;
  processes_.Step("binding multicast memory", [&] {
    for (const BufferId& id : new_multicast) (Owns(id) ? owned_ : imported_).at(id)->Bind();
    return "";
  });
}

void Buffers::Release() {
  if (mapped_by_.empty()) return;
  mapped_by_.clear();
  for (auto* blocks : {&imported_, &owned_}) {
    processes_.Step("freeing", [&] {
      blocks->clear();
      return "";
    });
  }
}

}  // namespace heddle::fabric
