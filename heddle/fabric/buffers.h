#pragma once

#include <map>
#include <set>

#include "heddle/fabric/hardware.h"
#include "heddle/fabric/process_group.h"

namespace heddle::fabric {

struct BufferId {
  int rank;  // 0 for multicast memory, which is everyone's.
  Memory memory;
  int64_t bytes;
  int slot;  // Tells apart buffers that are otherwise alike.

  auto operator<=>(const BufferId&) const = default;
};

// For each buffer, the ranks that read or write it.
using BufferUses = std::map<BufferId, std::set<int>>;

// The buffers of all ranks, of which this process maps those that it owns or uses. Every process
// makes the same calls.
class Buffers {
 public:
  Buffers(ProcessGroup& processes, Hardware& hardware)
      : processes_(processes), hardware_(hardware) {}

  // Allocates and imports those that are not there yet.
  void Provide(const BufferUses& uses);

  const Block& operator[](const BufferId& id) const {
    return *(Owns(id) ? owned_ : imported_).at(id);
  }

  // Importers let go before owners do.
  void Release();

 private:
  bool Owns(const BufferId& id) const { return processes_.Holds(id.rank); }

  ProcessGroup& processes_;
  Hardware& hardware_;
  BufferUses mapped_by_;  // Processes here, and not ranks.
  std::map<BufferId, std::unique_ptr<Block>> owned_;
  std::map<BufferId, std::unique_ptr<Block>> imported_;
};

}  // namespace heddle::fabric
