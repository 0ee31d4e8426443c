#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <tuple>

namespace heddle::cpu_gpus {

// The bookkeeping of PyTorch's caching allocator for one GPU, without any memory. It reserves
// segments from the driver and cuts blocks from them, each stream from its own.
class BlockCache {
 public:
  using Address = uint64_t;

  // As with expandable_segments:True, where each pool is one segment that grows by pages.
  explicit BlockCache(bool is_expandable) : is_expandable_(is_expandable) {}

  // What Take would have to reserve first; 0 if a free block fits.
  uint64_t Shortfall(uint64_t bytes, int64_t stream) const;
  Address Take(uint64_t bytes, int64_t stream);
  void Give(Address address);
  // Returns to the driver whatever holds no block that is in use.
  void ReleaseUnused();

  // It may be well above what was asked for, since small remainders are not split off.
  uint64_t SizeOf(Address address) const { return blocks_.at(address).size; }
  uint64_t reserved() const { return reserved_; }

 private:
  using Pool = std::pair<bool, int64_t>;  // Whether it is for small blocks, and its stream.
  struct Block {
    Pool pool;
    uint64_t size = 0;
    bool is_free = false;
  };
  using Place = std::map<Address, Block>::iterator;

  void AddFree(Address address, Block block);
  Block RemoveFree(Place place);
  bool Touches(Place lower, Place upper) const;
  Address NewSegment(uint64_t size);

  bool is_expandable_;
  std::map<Address, Block> blocks_;  // Those of different segments never touch.
  std::set<std::tuple<Pool, uint64_t, Address>> free_;
  std::map<Pool, Address> ends_;  // Of expandable segments.
  Address lowest_ = Address{1} << 62;
  uint64_t reserved_ = 0;
};

}  // namespace heddle::cpu_gpus
