// The calls that need hardware we lack, against a fake driver that is stricter than the real one.

#include "heddle/fabric/cuda/memory.h"

#include <fcntl.h>

#include <cstring>
#include <set>

#include "heddle/testing/testing.h"

namespace heddle::fabric {
namespace {

constexpr size_t kGranule = 2 << 20;
constexpr size_t kMulticastGranule = 16 << 20;

// Memory, a multicast group or a pool. Several handles may refer to one.
struct Object {
  size_t size = 0;
  unsigned long long handle_type = 0;
  CUmemLocation location{};
  unsigned group_size = 0;
  std::set<int> added;
  std::set<int> bound;
};

struct Fake {
  std::vector<Object> objects;
  std::map<uint64_t, size_t> handles;
  std::map<CUdeviceptr, size_t> reserved;
  std::map<CUdeviceptr, uint64_t> mapped;
  std::map<CUdeviceptr, std::set<int>> access;
  std::map<CUdeviceptr, uint64_t> pooled;
  std::map<int, size_t> descriptors;
  uint64_t next = 1;
  int calls_until_failure = -1;
  std::string failed;

  bool Fails(const char* call) {
    if (calls_until_failure-- == 0) failed = call;
    return calls_until_failure == -1;
  }
  uint64_t Open(size_t object) { return handles.emplace(next++, object).first->first; }
  uint64_t Make(const Object& object) {
    objects.push_back(object);
    return Open(objects.size() - 1);
  }
  Object& At(uint64_t handle) { return objects[handles.at(handle)]; }

  void Export(void* out, uint64_t handle, CUmemAllocationHandleType type) {
    EXPECT_EQ(At(handle).handle_type, type);
    if (type == CU_MEM_HANDLE_TYPE_FABRIC)
      return static_cast<void>(std::memcpy(out, &handles.at(handle), sizeof(size_t)));
    descriptors[*static_cast<int*>(out) = open("/dev/null", O_RDONLY)] = handles.at(handle);
  }
  uint64_t Import(void* in, CUmemAllocationHandleType type) {
    size_t object = 0;
    if (type == CU_MEM_HANDLE_TYPE_FABRIC) std::memcpy(&object, in, sizeof(object));
    return Open(type == CU_MEM_HANDLE_TYPE_FABRIC
                    ? object
                    : descriptors.at(static_cast<int>(reinterpret_cast<uintptr_t>(in))));
  }
};

Fake fake;

uint64_t Id(CUmemoryPool pool) { return reinterpret_cast<uintptr_t>(pool); }
// NOLINTNEXTLINE(performance-no-int-to-ptr)
CUmemoryPool AsPool(uint64_t id) { return reinterpret_cast<CUmemoryPool>(id); }

// A call that takes something can be made to fail; one that gives back cannot.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are parts of a lambda.
#define TAKES(call, parameters, body)                       \
  driver.call = [] parameters {                             \
    if (fake.Fails(#call)) return CUDA_ERROR_NOT_PERMITTED; \
    body;                                                   \
    return CUDA_SUCCESS;                                    \
  }
#define GIVES(call, parameters, body) \
  driver.call = [] parameters {       \
    body;                             \
    return CUDA_SUCCESS;              \
  }
// NOLINTEND(bugprone-macro-parentheses)

Driver FakeDriver() {
  using Flags = unsigned long long;
  Driver driver;
  GIVES(cuGetErrorName, (CUresult, const char** name), *name = "CUDA_ERROR_NOT_PERMITTED");
  TAKES(cuDeviceGetAttribute, (int* value, CUdevice_attribute, CUdevice device),
        *value = device / 2);
  TAKES(cuMemGetAllocationGranularity,
        (size_t * size, const CUmemAllocationProp*, CUmemAllocationGranularity_flags),
        *size = kGranule);
  TAKES(cuMemCreate, (Flags * handle, size_t size, const CUmemAllocationProp* p, Flags), {
    EXPECT_EQ(size % kGranule, 0U);
    EXPECT_EQ(p->type, CU_MEM_ALLOCATION_TYPE_PINNED);
    *handle = fake.Make({size, p->requestedHandleTypes, p->location});
  });
  GIVES(cuMemRelease, (Flags handle), {
    for (const auto& mapping : fake.mapped)
      EXPECT_NE(mapping.second, handle) << "released while mapped";
    EXPECT_EQ(fake.handles.erase(handle), 1U);
  });
  TAKES(cuMemExportToShareableHandle,
        (void* out, Flags handle, CUmemAllocationHandleType type, Flags),
        fake.Export(out, handle, type));
  TAKES(cuMemImportFromShareableHandle, (Flags * handle, void* in, CUmemAllocationHandleType type),
        *handle = fake.Import(in, type));
  TAKES(cuMemAddressReserve,
        (CUdeviceptr * address, size_t size, size_t alignment, CUdeviceptr, Flags), {
          EXPECT_TRUE(alignment >= kGranule && size % alignment == 0);
          fake.reserved[*address = fake.next++ << 32] = size;
        });
  GIVES(cuMemAddressFree, (CUdeviceptr address, size_t size), {
    EXPECT_FALSE(fake.mapped.contains(address));
    EXPECT_EQ(fake.reserved.extract(address).mapped(), size);
  });
  TAKES(cuMemMap, (CUdeviceptr address, size_t size, size_t, Flags handle, Flags), {
    EXPECT_TRUE(fake.reserved.at(address) == size && fake.At(handle).size == size);
    EXPECT_EQ(fake.At(handle).added.size(), fake.At(handle).group_size)
        << "mapped before the group was whole";
    fake.mapped[address] = handle;
  });
  GIVES(cuMemUnmap, (CUdeviceptr address, size_t), EXPECT_EQ(fake.mapped.erase(address), 1U));
  TAKES(
      cuMemSetAccess, (CUdeviceptr address, size_t, const CUmemAccessDesc* access, size_t count), {
        EXPECT_TRUE(fake.mapped.contains(address));
        for (size_t i = 0; i < count; ++i)
          fake.access[address].insert(
              access[i].location.type == CU_MEM_LOCATION_TYPE_DEVICE ? access[i].location.id : -1);
      });
  TAKES(cuMulticastGetGranularity,
        (size_t * size, const CUmulticastObjectProp*, CUmulticastGranularity_flags),
        *size = kMulticastGranule);
  TAKES(cuMulticastCreate, (Flags * handle, const CUmulticastObjectProp* p), {
    EXPECT_TRUE(p->size % kMulticastGranule == 0 && p->numDevices > 1);
    *handle = fake.Make({p->size, p->handleTypes, {}, p->numDevices});
  });
  TAKES(cuMulticastAddDevice, (Flags group, CUdevice device),
        EXPECT_TRUE(fake.At(group).added.insert(device).second));
  TAKES(cuMulticastBindMem, (Flags group, size_t, Flags replica, size_t, size_t size, Flags), {
    Object& object = fake.At(group);
    EXPECT_EQ(object.added.size(), object.group_size) << "the real driver would block here";
    EXPECT_TRUE(size == object.size && fake.At(replica).size == size &&
                fake.At(replica).handle_type == object.handle_type);
    EXPECT_TRUE(object.bound.insert(fake.At(replica).location.id).second);
  });
  GIVES(cuMulticastUnbind, (Flags group, CUdevice device, size_t, size_t),
        EXPECT_EQ(fake.At(group).bound.erase(device), 1U));
  TAKES(cuMemPoolCreate, (CUmemoryPool * pool, const CUmemPoolProps* p),
        *pool = AsPool(fake.Make({0, p->handleTypes, p->location})));
  GIVES(cuMemPoolDestroy, (CUmemoryPool pool), {
    for (const auto& block : fake.pooled)
      EXPECT_NE(block.second, Id(pool)) << "destroyed while in use";
    EXPECT_EQ(fake.handles.erase(Id(pool)), 1U);
  });
  TAKES(cuMemPoolSetAttribute, (CUmemoryPool pool, CUmemPool_attribute, void*), fake.At(Id(pool)));
  TAKES(cuMemPoolSetAccess, (CUmemoryPool pool, const CUmemAccessDesc* access, size_t),
        fake.access[Id(pool)].insert(access->location.id));
  TAKES(cuMemPoolExportToShareableHandle,
        (void* out, CUmemoryPool pool, CUmemAllocationHandleType type, Flags),
        fake.Export(out, Id(pool), type));
  TAKES(cuMemPoolImportFromShareableHandle,
        (CUmemoryPool * pool, void* in, CUmemAllocationHandleType type, Flags),
        *pool = AsPool(fake.Import(in, type)));
  TAKES(cuMemPoolExportPointer, (CUmemPoolPtrExportData * data, CUdeviceptr address),
        std::memcpy(data, &address, sizeof(address)));
  TAKES(cuMemPoolImportPointer,
        (CUdeviceptr * address, CUmemoryPool pool, CUmemPoolPtrExportData * data), {
          CUdeviceptr original = 0;
          std::memcpy(&original, data, sizeof(original));
          EXPECT_EQ(&fake.At(fake.pooled.at(original)), &fake.At(Id(pool)));
          EXPECT_TRUE(fake.access.contains(Id(pool)));
          fake.pooled[*address = fake.next++ << 32] = Id(pool);
        });
  TAKES(cuMemAllocFromPoolAsync, (CUdeviceptr * address, size_t, CUmemoryPool pool, CUstream),
        fake.pooled[*address = fake.next++ << 32] = Id(pool));
  GIVES(cuMemFreeAsync, (CUdeviceptr address, CUstream), EXPECT_EQ(fake.pooled.erase(address), 1U));
  GIVES(cuStreamSynchronize, (CUstream), {});
  return driver;
}

// Two processes of one GPU each share a buffer, in the order that Buffers keeps.
void Share(const Driver& driver, CUmemAllocationHandleType handle_type, Memory memory,
           bool pooled) {
  const auto setup = [&](CUdevice device) {
    return CudaMemory::Setup{{device},
                             [device](int) { return std::vector{device}; },
                             [](int) { return nullptr; },
                             handle_type,
                             2,
                             pooled};
  };
  CudaMemory owner(driver, setup(2));
  CudaMemory importer(driver, setup(5));
  const std::unique_ptr<Block> own = owner.Allocate(0, memory, 3 << 20);
  const Handle handle = own->Export();
  EXPECT_EQ(handle.descriptor < 0, handle_type == CU_MEM_HANDLE_TYPE_FABRIC);
  const std::unique_ptr<Block> mapped = importer.Import(0, memory, 3 << 20, handle);
  for (Block* block : {own.get(), mapped.get()}) block->AddGpus();
  for (Block* block : {own.get(), mapped.get()}) block->Bind();

  const Object& shared = fake.objects[0];
  const auto access = [](const std::byte* address) {
    return fake.access[reinterpret_cast<CUdeviceptr>(address)];
  };
  if (memory == Memory::kMulticast) {
    EXPECT_EQ(shared.bound, (std::set{2, 5}));
    EXPECT_EQ(access(mapped->replica(0)), std::set{5});
  } else {
    EXPECT_EQ(shared.location.type, memory == Memory::kEgm ? CU_MEM_LOCATION_TYPE_HOST_NUMA
                                                           : CU_MEM_LOCATION_TYPE_DEVICE);
    EXPECT_EQ(shared.location.id, memory == Memory::kEgm ? 1 : 2);
  }
  if (pooled && memory != Memory::kMulticast) return;
  EXPECT_EQ(access(own->address()), (memory == Memory::kEgm ? std::set{-1, 2} : std::set{2}));
  EXPECT_EQ(access(mapped->address()), std::set{5});
}

TEST(CudaMemory, KeepsTheDriversOrderAndLeaksNothingWhicheverCallFails) {
  const Driver driver = FakeDriver();
  std::set<std::string> failures;
  for (const auto handle_type :
       {CU_MEM_HANDLE_TYPE_FABRIC, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR}) {
    for (const Memory memory : {Memory::kDevice, Memory::kEgm, Memory::kMulticast}) {
      for (const bool pooled : {false, true}) {
        for (int failing = 0; failing == 0 || !fake.failed.empty(); ++failing) {
          fake = {.calls_until_failure = failing};
          try {
            Share(driver, handle_type, memory, pooled);
            EXPECT_EQ(fake.failed, "");
          } catch (const DeviceError& error) {
            EXPECT_EQ(error.what(), fake.failed + " gave CUDA_ERROR_NOT_PERMITTED");
            failures.insert(fake.failed);
          }
          EXPECT_TRUE(fake.handles.empty() && fake.reserved.empty() && fake.pooled.empty())
              << "after " << fake.failed;
          for (const Object& object : fake.objects) EXPECT_TRUE(object.bound.empty());
          for (const auto& [descriptor, object] : fake.descriptors)
            EXPECT_EQ(fcntl(descriptor, F_GETFD), -1);
        }
      }
    }
  }
  EXPECT_EQ(failures.size(), 20U) << "every call that can fail has";
}

}  // namespace
}  // namespace heddle::fabric
