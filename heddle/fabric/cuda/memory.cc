#include "heddle/fabric/cuda/memory.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "heddle/core/channel.h"
#include "heddle/core/sizes.h"

namespace heddle::fabric {
namespace {

using Physical = CUmemGenericAllocationHandle;
using Access = std::vector<CUmemAccessDesc>;

// NOLINTBEGIN(performance-no-int-to-ptr): the driver's addresses and descriptors are integers.
std::byte* AsPointer(CUdeviceptr address) { return reinterpret_cast<std::byte*>(address); }

// How the import calls take a handle. `bytes` is a fabric handle, or empty.
void* AsShareable(std::string& bytes, int descriptor) {
  return bytes.empty() ? reinterpret_cast<void*>(static_cast<uintptr_t>(descriptor)) : bytes.data();
}
// NOLINTEND(performance-no-int-to-ptr)

Access AccessFor(const std::vector<CUdevice>& devices) {
  Access access;
  for (const CUdevice device : devices)
    access.push_back({{CU_MEM_LOCATION_TYPE_DEVICE, device}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE});
  return access;
}

}  // namespace

// What has been taken from the driver, given back in the opposite order.
class CudaMemory::Resources {
 public:
  explicit Resources(const CudaMemory& memory) : driver(memory.driver_), setup(memory.setup_) {}
  Resources(const Resources&) = delete;
  Resources& operator=(const Resources&) = delete;
  ~Resources() {
    std::for_each(undo_.rbegin(), undo_.rend(), [](const auto& step) { step(); });
  }

  void Later(std::function<void()> step) { undo_.push_back(std::move(step)); }

  Physical Keep(Physical physical) {
    Later([this, physical] { driver.cuMemRelease(physical); });
    return physical;
  }

  CUmemAllocationProp Properties(CUmemLocation location) const {
    return {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
            .requestedHandleTypes = setup.handle_type,
            .location = location};
  }

  size_t Granularity(CUmemLocation location) const {
    const CUmemAllocationProp properties = Properties(location);
    size_t granularity = 0;
    HEDDLE_CU(driver, cuMemGetAllocationGranularity, &granularity, &properties,
              CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);
    return granularity;
  }

  Physical Create(CUmemLocation location, size_t size) {
    const CUmemAllocationProp properties = Properties(location);
    Physical physical = 0;
    HEDDLE_CU(driver, cuMemCreate, &physical, size, &properties, 0);
    return Keep(physical);
  }

  Physical Import(std::string bytes, int descriptor) {
    Physical physical = 0;
    HEDDLE_CU(driver, cuMemImportFromShareableHandle, &physical, AsShareable(bytes, descriptor),
              setup.handle_type);
    return Keep(physical);
  }

  std::byte* Map(Physical physical, size_t size, size_t alignment, const Access& access) {
    CUdeviceptr address = 0;
    HEDDLE_CU(driver, cuMemAddressReserve, &address, size, alignment, 0, 0);
    Later([this, address, size] { driver.cuMemAddressFree(address, size); });
    HEDDLE_CU(driver, cuMemMap, address, size, 0, physical, 0);
    Later([this, address, size] { driver.cuMemUnmap(address, size); });
    HEDDLE_CU(driver, cuMemSetAccess, address, size, access.data(), access.size());
    return AsPointer(address);
  }

  // The handle of what these resources hold, which `call` writes, once, to the place it is given.
  const Handle& Shareable(const std::function<void(void*)>& call) {
    if (shareable_) return *shareable_;
    Handle handle;
    if (setup.handle_type == CU_MEM_HANDLE_TYPE_FABRIC) {
      handle.bytes.resize(sizeof(CUmemFabricHandle));
      call(handle.bytes.data());
    } else {
      call(&handle.descriptor);
      Later([descriptor = handle.descriptor] { close(descriptor); });
    }
    return shareable_.emplace(std::move(handle));
  }

  // With the sizes that an importer needs to map it.
  Handle Export(Physical physical, size_t size, size_t alignment) {
    const Handle& handle = Shareable([&](void* out) {
      HEDDLE_CU(driver, cuMemExportToShareableHandle, out, physical, setup.handle_type, 0);
    });
    return {PackFields({handle.bytes, std::to_string(size), std::to_string(alignment)}),
            handle.descriptor};
  }

  void FreeLater(CUdeviceptr address, int gpu) {
    Later([this, address, gpu] {
      CUstream stream = setup.stream(gpu);
      driver.cuMemFreeAsync(address, stream);
      driver.cuStreamSynchronize(stream);
    });
  }

  const Driver& driver;
  const Setup& setup;

 private:
  std::vector<std::function<void()>> undo_;
  std::optional<Handle> shareable_;
};

class CudaMemory::Mapped final : public Block {
 public:
  explicit Mapped(const CudaMemory& memory) : resources(memory) {}

  std::byte* address() const override { return data; }
  Handle Export() override { return exporter(); }

  Resources resources;
  std::byte* data = nullptr;
  std::function<Handle()> exporter;  // Unset for memory that is imported or pinned.
};

class CudaMemory::Multicast final : public Block {
 public:
  Multicast(const CudaMemory& memory, int64_t bytes) : resources_(memory) {
    const Driver& driver = resources_.driver;
    CUmulticastObjectProp properties{static_cast<unsigned>(resources_.setup.ranks),
                                     static_cast<size_t>(bytes), resources_.setup.handle_type, 0};
    HEDDLE_CU(driver, cuMulticastGetGranularity, &alignment_, &properties,
              CU_MULTICAST_GRANULARITY_RECOMMENDED);
    // Replicas have the same size, so it must suit their granularity too. Both are powers of two.
    alignment_ =
        std::max(alignment_, resources_.Granularity(memory.LocationOf(0, Memory::kDevice)));
    size_ = properties.size = RoundUp(bytes, static_cast<int64_t>(alignment_));
    HEDDLE_CU(driver, cuMulticastCreate, &group_, &properties);
    resources_.Keep(group_);
  }

  Multicast(const CudaMemory& memory, const std::vector<std::string>& fields, int descriptor)
      : resources_(memory),
        group_(resources_.Import(fields[0], descriptor)),
        size_(std::stoull(fields[1])),
        alignment_(std::stoull(fields[2])) {}

  std::byte* address() const override { return address_; }
  std::byte* replica(int gpu) const override { return replicas_[gpu]; }
  Handle Export() override { return resources_.Export(group_, size_, alignment_); }

  void AddGpus() override {
    for (const CUdevice device : resources_.setup.devices)
      HEDDLE_CU(resources_.driver, cuMulticastAddDevice, group_, device);
  }

  void Bind() override {
    const Driver& driver = resources_.driver;
    for (const CUdevice device : resources_.setup.devices) {
      const Physical replica = resources_.Create({CU_MEM_LOCATION_TYPE_DEVICE, device}, size_);
      replicas_.push_back(resources_.Map(replica, size_, alignment_, AccessFor({device})));
      HEDDLE_CU(driver, cuMulticastBindMem, group_, 0, replica, 0, size_, 0);
      resources_.Later([&driver, group = group_, device, size = size_] {
        driver.cuMulticastUnbind(group, device, 0, size);
      });
    }
    address_ = resources_.Map(group_, size_, alignment_, AccessFor(resources_.setup.devices));
  }

 private:
  Resources resources_;
  Physical group_ = 0;
  size_t size_ = 0;
  size_t alignment_ = 0;
  std::vector<std::byte*> replicas_;
  std::byte* address_ = nullptr;
};

struct CudaMemory::Pool {
  explicit Pool(const CudaMemory& memory) : resources(memory) {}

  void Adopt(const Access& access) {
    resources.Later([this] { resources.driver.cuMemPoolDestroy(handle); });
    HEDDLE_CU(resources.driver, cuMemPoolSetAccess, handle, access.data(), access.size());
  }

  CUmemoryPool handle = nullptr;
  Resources resources;
};

CudaMemory::CudaMemory(const Driver& driver, Setup setup)
    : driver_(driver), setup_(std::move(setup)) {}

CudaMemory::~CudaMemory() = default;

CUmemLocation CudaMemory::LocationOf(int gpu, Memory memory) const {
  if (memory == Memory::kDevice) return {CU_MEM_LOCATION_TYPE_DEVICE, setup_.devices[gpu]};
  int node = 0;
  HEDDLE_CU(driver_, cuDeviceGetAttribute, &node, CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID,
            setup_.devices[gpu]);
  return {CU_MEM_LOCATION_TYPE_HOST_NUMA, std::max(node, 0)};  // It is -1 on a host without NUMA.
}

Access CudaMemory::AccessTo(int gpu, Memory memory) const {
  return AccessFor(memory == Memory::kDevice ? setup_.peers(gpu) : setup_.devices);
}

std::unique_ptr<Block> CudaMemory::Allocate(int gpu, Memory memory, int64_t bytes) {
  setup_.stream(gpu);
  if (memory == Memory::kMulticast) return std::make_unique<Multicast>(*this, bytes);
  if (memory != Memory::kHost && setup_.pooled) return AllocateFromPool(gpu, memory, bytes);
  auto block = std::make_unique<Mapped>(*this);
  Resources& resources = block->resources;
  if (memory == Memory::kHost) {
    void* data = nullptr;
    HEDDLE_CU(driver_, cuMemHostAlloc, &data, bytes,
              CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
    resources.Later([this, data] { driver_.cuMemFreeHost(data); });
    block->data = static_cast<std::byte*>(data);
    return block;
  }
  const CUmemLocation location = LocationOf(gpu, memory);
  const size_t alignment = resources.Granularity(location);
  const size_t size = RoundUp(bytes, static_cast<int64_t>(alignment));
  const Physical physical = resources.Create(location, size);
  Access access = AccessTo(gpu, memory);
  if (memory == Memory::kEgm) access.push_back({location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE});
  block->data = resources.Map(physical, size, alignment, access);
  block->exporter = [&resources, physical, size, alignment] {
    return resources.Export(physical, size, alignment);
  };
  return block;
}

std::unique_ptr<Block> CudaMemory::Import(int owner_rank, Memory memory, int64_t /*bytes*/,
                                          const Handle& handle) {
  setup_.stream(0);
  if (memory != Memory::kMulticast && setup_.pooled)
    return ImportFromPool(owner_rank, memory, handle);
  const std::vector<std::string> fields = UnpackFields(handle.bytes).value();
  if (memory == Memory::kMulticast)
    return std::make_unique<Multicast>(*this, fields, handle.descriptor);
  auto block = std::make_unique<Mapped>(*this);
  const Physical physical = block->resources.Import(fields[0], handle.descriptor);
  block->data = block->resources.Map(physical, std::stoull(fields[1]), std::stoull(fields[2]),
                                     AccessFor(setup_.devices));
  return block;
}

std::unique_ptr<Block> CudaMemory::AllocateFromPool(int gpu, Memory memory, int64_t bytes) {
  if (!own_pools_.contains({gpu, memory})) {
    auto made = std::make_unique<Pool>(*this);
    const CUmemPoolProps properties{.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                    .handleTypes = setup_.handle_type,
                                    .location = LocationOf(gpu, memory)};
    HEDDLE_CU(driver_, cuMemPoolCreate, &made->handle, &properties);
    made->Adopt(AccessTo(gpu, memory));
    cuuint64_t kept = 1 << 30;
    HEDDLE_CU(driver_, cuMemPoolSetAttribute, made->handle, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
              &kept);
    own_pools_[{gpu, memory}] = std::move(made);
  }
  Pool& pool = *own_pools_.at({gpu, memory});
  auto block = std::make_unique<Mapped>(*this);
  CUdeviceptr address = 0;
  HEDDLE_CU(driver_, cuMemAllocFromPoolAsync, &address, bytes, pool.handle, setup_.stream(gpu));
  block->resources.FreeLater(address, gpu);
  HEDDLE_CU(driver_, cuStreamSynchronize, setup_.stream(gpu));
  block->data = AsPointer(address);
  block->exporter = [this, &pool, address] {
    const Handle& of_pool = pool.resources.Shareable([&](void* out) {
      HEDDLE_CU(driver_, cuMemPoolExportToShareableHandle, out, pool.handle, setup_.handle_type, 0);
    });
    CUmemPoolPtrExportData pointer{};
    HEDDLE_CU(driver_, cuMemPoolExportPointer, &pointer, address);
    return Handle{
        PackFields({of_pool.bytes, {reinterpret_cast<const char*>(&pointer), sizeof(pointer)}}),
        of_pool.descriptor};
  };
  return block;
}

std::unique_ptr<Block> CudaMemory::ImportFromPool(int owner_rank, Memory memory,
                                                  const Handle& handle) {
  std::vector<std::string> fields = UnpackFields(handle.bytes).value();
  if (!imported_pools_.contains({owner_rank, memory})) {
    auto made = std::make_unique<Pool>(*this);
    HEDDLE_CU(driver_, cuMemPoolImportFromShareableHandle, &made->handle,
              AsShareable(fields[0], handle.descriptor), setup_.handle_type, 0);
    made->Adopt(AccessFor(setup_.devices));
    imported_pools_[{owner_rank, memory}] = std::move(made);
  }
  CUmemPoolPtrExportData pointer{};
  std::memcpy(&pointer, fields[1].data(), sizeof(pointer));
  auto block = std::make_unique<Mapped>(*this);
  CUdeviceptr address = 0;
  HEDDLE_CU(driver_, cuMemPoolImportPointer, &address,
            imported_pools_.at({owner_rank, memory})->handle, &pointer);
  block->resources.FreeLater(address, 0);
  block->data = AsPointer(address);
  return block;
}

}  // namespace heddle::fabric
