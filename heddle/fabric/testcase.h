// Public.
#pragma once

#include <functional>

#include "heddle/device/device.h"
#include "heddle/fabric/report.h"

namespace heddle::fabric {

// kEgm is CPU memory that the fabric can reach; kHost is pinned, and only its own rank's.
// A multicast buffer has a replica on every rank.
enum class Memory : uint8_t { kDevice, kEgm, kHost, kMulticast };

enum class Engine : uint8_t {
  kCe,              // The copy engine.
  kSm,              // Loads and stores.
  kTma,             // Bulk copies through shared memory.
  kMulticastStore,  // To every replica.
  kMulticastAdd,    // The same, adding 32-bit words.
  kMulticastSum,    // Loads the sum of the replicas.
  kTmaMulticastStore,
  kTmaMulticastAdd,
  kLatency,    // A chain of dependent loads; `iterations` counts them.
  kAllReduce,  // Among all ranks of the nodes of both ends.
  kCustom,     // The testcase's own kernel.
};

struct Endpoint {
  int rank = 0;
  Memory memory = Memory::kDevice;
};

struct Copy {
  Endpoint from;
  Endpoint to;
  Engine engine = Engine::kCe;
  bool read = false;  // The destination's rank runs it, and not the source's.
  // 0 means the run's own.
  int iterations = 0;
  int64_t bytes = 0;

  int executor() const { return read ? to.rank : from.rank; }
};

// Copies that run at once.
using Measurement = std::vector<Copy>;

// One pass of a kCustom copy. On a GPU the kernel enqueues it on `stream`, a cudaStream_t whose
// device is current; on the host back end it copies at once. Pointers and `bytes` are multiples of
// 128.
struct KernelCall {
  DeviceKind device;
  void* to;
  const void* from;
  int64_t bytes;
  void* stream;
};

// A testcase of the user's. Its result is a matrix of pairs, with the mean where one repeats.
struct Testcase {
  std::string name;  // Letters, digits and underscores.
  // Every process calls it with the same arguments, and must get the same plan.
  std::function<std::vector<Measurement>(const std::vector<Gpu>& gpus, uint64_t seed)> pattern;
  std::function<void(const KernelCall&)> kernel;
};

}  // namespace heddle::fabric
