#pragma once

// How data crosses between processes. A call's inputs are copied into a staging buffer that every
// rank can read, and once the calls are matched each rank copies or reduces its outputs from those
// buffers. So no call needs its partners in order to start, and no kernel waits for another
// process: on one GPU, contexts take turns.

#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "heddle/device/logical_gpu.h"
#include "heddle/launch/board/board.h"

namespace heddle::launch {

// One rank's staging buffers. All methods are thread-safe.
class Staging {
 public:
  explicit Staging(Board& board) : board_(board) {}

  // Copies the call and its inputs to where all ranks can read them, with room to lead a match of
  // `match_size` calls. That memory is reused once the call is released.
  PostedCall& Stage(const CallArguments& call, int match_size);

  // The leader's part of an all-reduce: the result replaces its own staged input.
  void ReduceForAll(const CallArguments& call, const PostedMatch& match, const PostedCall& leader);

  // Null if the copies have ended, and otherwise their end in the caller's stream.
  EventPtr WriteOutputs(const CallArguments& call, const PostedMatch& match, const PostedCall& own);

  // Whether another rank has yet to read from this one's GPU memory.
  bool HasGpuReaders();

 private:
  struct Block {
    PostedCall* call;
    int64_t bytes;
  };
  struct GpuBlock {
    SharedMemory memory;
    int gpu;
    const PostedCall* user;  // Null if it is free.
  };

  void Reclaim();
  std::byte* TakeFromBoard(int64_t bytes);
  const SharedMemory& TakeFromGpu(int gpu, int64_t bytes, const PostedCall& user);
  const LogicalGpu& Gpu(int index);
  std::shared_ptr<Stream> StreamOf(const CallArguments& call);
  std::byte* BufferOf(const PostedCall& posted, int gpu);
  void Reduce(const CallArguments& call, const PostedMatch& match, int input, std::byte* result);

  Board& board_;
  std::recursive_mutex mutex_;
  std::vector<Block> in_use_;
  std::multimap<int64_t, std::byte*> spare_;
  std::multimap<int64_t, GpuBlock> gpu_blocks_;
  std::map<std::string, std::byte*> own_;  // The addresses of `gpu_blocks_`, by token.
  // Other ranks' blocks, by this rank's GPU and the token. A mapping serves only the GPU that made
  // it.
  std::map<std::pair<int, std::string>, SharedMemory> opened_;
  std::map<int, LogicalGpu> gpus_;
};

}  // namespace heddle::launch
