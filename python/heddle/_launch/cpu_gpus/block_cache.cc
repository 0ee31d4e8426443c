#include "block_cache.h"

#include <iterator>
#include <vector>

namespace heddle::cpu_gpus {
namespace {

constexpr uint64_t kMib = 1 << 20;
constexpr uint64_t kSmallestBlock = 512;
constexpr uint64_t kLargestSmallBlock = kMib;
constexpr uint64_t kSmallSegment = 2 * kMib;
constexpr uint64_t kSharedSegment = 20 * kMib;  // Also the page of an expandable segment.
constexpr uint64_t kSmallestLoneBlock = 10 * kMib;
constexpr uint64_t kRoomToExpand = uint64_t{1} << 46;

uint64_t RoundedUp(uint64_t size, uint64_t multiple) {
  return (size + multiple - 1) / multiple * multiple;
}

uint64_t PageOf(bool is_small) { return is_small ? kSmallSegment : kSharedSegment; }

}  // namespace

uint64_t BlockCache::Shortfall(uint64_t bytes, int64_t stream) const {
  const uint64_t size = RoundedUp(bytes, kSmallestBlock);
  const Pool pool{size <= kLargestSmallBlock, stream};
  const auto best = free_.lower_bound({pool, size, 0});
  if (best != free_.end() && std::get<Pool>(*best) == pool) return 0;
  if (!is_expandable_)
    return size < kSmallestLoneBlock ? PageOf(pool.first) : RoundedUp(size, kSmallSegment);
  uint64_t at_end = 0;
  if (const auto end = ends_.find(pool); end != ends_.end()) {
    const auto after = blocks_.lower_bound(end->second);
    if (after != blocks_.begin()) {
      const auto& [address, last] = *std::prev(after);
      if (last.is_free && address + last.size == end->second) at_end = last.size;
    }
  }
  return RoundedUp(size - at_end, PageOf(pool.first));
}

BlockCache::Address BlockCache::Take(uint64_t bytes, int64_t stream) {
  const uint64_t size = RoundedUp(bytes, kSmallestBlock);
  const Pool pool{size <= kLargestSmallBlock, stream};
  if (const uint64_t more = Shortfall(bytes, stream)) {
    if (is_expandable_ && !ends_.contains(pool)) ends_[pool] = NewSegment(kRoomToExpand);
    const Address start = is_expandable_ ? (ends_[pool] += more) - more : NewSegment(more);
    reserved_ += more;
    AddFree(start, {pool, more});
  }
  const Address address = std::get<2>(*free_.lower_bound({pool, size, 0}));
  const uint64_t rest = RemoveFree(blocks_.find(address)).size - size;
  const bool splits = pool.first || is_expandable_ ? rest > 0 : rest > kLargestSmallBlock;
  blocks_[address] = {pool, splits ? size : size + rest};
  if (splits) AddFree(address + size, {pool, rest});
  return address;
}

void BlockCache::Give(Address address) { AddFree(address, blocks_.extract(address).mapped()); }

void BlockCache::ReleaseUnused() {
  for (const auto& [pool, size, address] : std::vector(free_.begin(), free_.end())) {
    const auto place = blocks_.find(address);
    Address from = address, to = address + size;
    if (is_expandable_) {
      const uint64_t page = PageOf(pool.first);
      const Address end = ends_.at(pool);
      from = end - (end - from) / page * page;
      to = end - RoundedUp(end - to, page);
    } else if ((place != blocks_.begin() && Touches(std::prev(place), place)) ||
               Touches(place, std::next(place))) {
      continue;
    }
    if (from >= to) continue;
    RemoveFree(place);
    reserved_ -= to - from;
    if (address < from) AddFree(address, {pool, from - address});
    if (to < address + size) AddFree(to, {pool, address + size - to});
  }
}

void BlockCache::AddFree(Address address, Block block) {
  block.is_free = true;
  auto place = blocks_.emplace(address, block).first;
  if (const auto next = std::next(place); Touches(place, next) && next->second.is_free)
    place->second.size += RemoveFree(next).size;
  if (place != blocks_.begin()) {
    if (const auto before = std::prev(place); Touches(before, place) && before->second.is_free) {
      free_.erase({block.pool, before->second.size, before->first});
      before->second.size += place->second.size;
      blocks_.erase(place);
      place = before;
    }
  }
  free_.emplace(block.pool, place->second.size, place->first);
}

BlockCache::Block BlockCache::RemoveFree(Place place) {
  const Block block = place->second;
  free_.erase({block.pool, block.size, place->first});
  blocks_.erase(place);
  return block;
}

bool BlockCache::Touches(Place lower, Place upper) const {
  return upper != blocks_.end() && lower->first + lower->second.size == upper->first;
}

// CUDA too hands out ever lower addresses, which decides between free blocks of one size.
BlockCache::Address BlockCache::NewSegment(uint64_t size) {
  return lowest_ -= size + kSmallSegment;
}

}  // namespace heddle::cpu_gpus
