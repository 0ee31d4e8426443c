#pragma once

// How data crosses between processes. A call's inputs are copied into a parcel that every rank can
// read, and once the calls have met each rank copies or reduces its outputs from the parcels. So no
// call needs its partners in order to start, and no kernel waits for another process: on one GPU,
// contexts take turns.

#include <map>
#include <mutex>
#include <string>

#include "heddle/comm/board/agreement.h"
#include "heddle/device/logical_gpu.h"

namespace heddle::comm {

// One rank's side of that. All methods are thread-safe.
class Parcels {
 public:
  explicit Parcels(Board& board) : board_(board) {}

  // The entry and its parcel are reused once it is released.
  Entry& Pack(const Call& call, int members);

  // The chair's part of an all-reduce: the result replaces its own parcel.
  void Prepare(const Call& call, Meeting meeting, const Entry& chair);

  // Null if the copies have ended, and otherwise their end in the caller's stream.
  EventPtr Unpack(const Call& call, Meeting meeting, const Entry& own);

  // Whether another rank has yet to read from this one's GPU memory.
  bool AreOnLoan();

 private:
  struct Block {
    Entry* entry;
    int64_t bytes;
  };
  struct GpuBlock {
    SharedMemory memory;
    int gpu;
    const Entry* user;  // Null if it is free.
  };

  void Reclaim();
  std::byte* TakeFromBoard(int64_t bytes);
  const SharedMemory& TakeFromGpu(int gpu, int64_t bytes, const Entry& user);
  const LogicalGpu& Gpu(int index);
  std::shared_ptr<Stream> StreamOf(const Call& call);
  std::byte* Open(const Entry& entry, int gpu);
  void Fold(const Call& call, Meeting meeting, int input, std::byte* result);

  Board& board_;
  std::recursive_mutex mutex_;
  std::vector<Block> lent_;
  std::multimap<int64_t, std::byte*> spare_;
  std::multimap<int64_t, GpuBlock> gpu_blocks_;
  std::map<std::string, SharedMemory> opened_;  // By token; this rank's own too.
  std::map<int, LogicalGpu> gpus_;
};

}  // namespace heddle::comm
