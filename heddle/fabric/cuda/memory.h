#pragma once

#include <functional>
#include <map>

#include "heddle/fabric/cuda/driver.h"
#include "heddle/fabric/hardware.h"

namespace heddle::fabric {

// Makes device, EGM, pinned and multicast memory that other processes can map. It must outlive its
// blocks. A call that fails gives back all that it had taken.
class CudaMemory {
 public:
  struct Setup {
    std::vector<CUdevice> devices;  // This process's own.
    // The own devices that may touch the memory of own GPU `gpu`.
    std::function<std::vector<CUdevice>(int gpu)> peers;
    // Also makes that GPU current.
    std::function<CUstream(int gpu)> stream;
    CUmemAllocationHandleType handle_type = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    int ranks = 1;
    bool pooled = false;
  };

  CudaMemory(const Driver& driver, Setup setup);
  CudaMemory(const CudaMemory&) = delete;
  CudaMemory& operator=(const CudaMemory&) = delete;
  ~CudaMemory();

  std::unique_ptr<Block> Allocate(int gpu, Memory memory, int64_t bytes);
  std::unique_ptr<Block> Import(int owner_rank, Memory memory, int64_t bytes, const Handle& handle);

 private:
  class Resources;
  class Mapped;
  class Multicast;
  struct Pool;

  CUmemLocation LocationOf(int gpu, Memory memory) const;
  std::vector<CUmemAccessDesc> AccessTo(int gpu, Memory memory) const;
  std::unique_ptr<Block> AllocateFromPool(int gpu, Memory memory, int64_t bytes);
  std::unique_ptr<Block> ImportFromPool(int owner_rank, Memory memory, const Handle& handle);

  const Driver& driver_;
  Setup setup_;
  std::map<std::pair<int, Memory>, std::unique_ptr<Pool>> own_pools_;
  std::map<std::pair<int, Memory>, std::unique_ptr<Pool>> imported_pools_;
};

}  // namespace heddle::fabric
