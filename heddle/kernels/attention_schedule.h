#pragma once

// How attention's tiles are shared out among workers that each stay on one multiprocessor.
//
// A tile is some queries of one head, and meets its keys a block at a time. A unit is a tile or,
// under a causal mask, a long tile of one head and the matching short one of the next, so that all
// units are equal. Workers take whole units in waves, which keeps few heads in the cache at a time.
// The units of a last, thin wave may be laid end to end and cut into equal shares of blocks. A tile
// that is cut then has parts, which a second kernel joins.

#include <algorithm>
#include <cstdint>

#include "heddle/core/sizes.h"

namespace heddle {

template <int kQueries, int kKeys>
class AttentionSchedule {
 public:
  struct Tile {
    int head = 0;   // Among those of all batches.
    int first = 0;  // Its first query, which may lie before the sequence.
    int blocks = 0;
  };

  // What one worker does of a tile.
  struct Segment {
    Tile tile;  // With the segment's own count of blocks.
    int first_block = 0;
    int part = -1;  // Below parts(), unless it is the whole tile.
  };

  // The workers that have a part of a tile. They are one if it is whole.
  struct Sharers {
    int first;
    int last;

    constexpr int PartOf(int worker) const { return PartNumber(worker, worker == first); }
  };

  // Query i sees `seen_by_first` keys plus i, up to `kv_seq`. Joining parts is taken to last as
  // long as `blocks_of_join`.
  AttentionSchedule(int heads, int seq, int kv_seq, int seen_by_first, int processors,
                    int blocks_of_join)
      : heads_(heads),
        kv_seq_(kv_seq),
        seen_by_first_(seen_by_first),
        tiles_(static_cast<int>(CeilDiv(seq, kQueries))) {
    const bool is_masked = seen_by_first < kv_seq;
    // Rows that the sequence lacks cost least in the first tile, which sees the fewest keys.
    if (is_masked && kQueries % kKeys != 0) shift_ = (tiles_ * kQueries - seq) / 64 * 64;
    AttentionSchedule paired = *this;
    paired.pairs_ = true;
    Plan(processors, blocks_of_join);
    if (is_masked) paired.Plan(processors, blocks_of_join);
    if (is_masked && paired.length_ < length_) *this = paired;
  }

  // The most blocks that a worker gets, with those that stand for a join.
  constexpr int64_t length() const { return length_; }
  constexpr int workers() const { return workers_; }
  constexpr int parts() const { return share_ % blocks_of_unit_ == 0 ? 0 : 2 * workers_; }
  // Those that may have parts. Some have no blocks, and stand for nothing.
  constexpr int last_tiles() const { return (units_ - whole_units_) * sides(); }

  constexpr int KeysSeenBy(int query) const {
    return std::max(0, std::min(seen_by_first_ + std::max(query, 0), kv_seq_));
  }

  // Every segment has a block, if only a masked one.
  template <typename Visitor>
  constexpr void ForEachSegment(int worker, const Visitor& visit) const {
    int unit = worker;
    int from = 0;
    int to = blocks_of_unit_;
    for (bool is_last_wave = false;;) {
      if (unit >= whole_units_ && !is_last_wave) {
        is_last_wave = true;
        unit = whole_units_ + static_cast<int>(int64_t{worker} * share_ / blocks_of_unit_);
        from = static_cast<int>(int64_t{worker} * share_ % blocks_of_unit_);
        to = from + share_;
      }
      if (unit >= units_ || to <= 0) return;
      for (int side = 0, offset = 0; side < sides(); ++side) {
        const Tile tile = TileOf(unit, side);
        const int begin = std::max(from - offset, 0);
        const int count = std::min(to - offset, tile.blocks) - begin;
        const int part = count == tile.blocks ? -1 : PartNumber(worker, begin == 0);
        if (count > 0) visit(Segment{{tile.head, tile.first, count}, begin, part});
        offset += tile.blocks;
      }
      unit += is_last_wave ? 1 : workers_;
      from -= is_last_wave ? blocks_of_unit_ : 0;
      to -= is_last_wave ? blocks_of_unit_ : 0;
    }
  }

  // `index` is below last_tiles().
  constexpr Tile LastTile(int index) const {
    return TileOf(whole_units_ + index / sides(), index % sides());
  }
  constexpr Sharers SharersOf(int index) const {
    const int64_t start = int64_t{index / sides()} * blocks_of_unit_ +
                          (index % sides() == 0 ? 0 : LastTile(index - 1).blocks);
    const int64_t end = start + std::max(LastTile(index).blocks, 1);
    return {static_cast<int>(start / share_), static_cast<int>((end - 1) / share_)};
  }

 private:
  // A worker has at most two parts: the end of one tile, and the start of another.
  static constexpr int PartNumber(int worker, bool starts_tile) {
    return 2 * worker + (starts_tile ? 1 : 0);
  }

  constexpr int sides() const { return pairs_ ? 2 : 1; }

  constexpr Tile TileAt(int head, int index) const {
    const int first = index * kQueries - shift_;
    return {head, first, std::max(1, (KeysSeenBy(first + kQueries - 1) + kKeys - 1) / kKeys)};
  }

  // A last head without a partner pairs its own tiles.
  constexpr Tile TileOf(int unit, int side) const {
    const int head = unit / tiles_ * sides();
    const int early = unit % tiles_;
    const int late = tiles_ - 1 - early;
    if (side == 0) return TileAt(head, late);
    if (head + 1 < heads_) return TileAt(head + 1, early);
    return early < late ? TileAt(head, early) : Tile();
  }

  void Plan(int processors, int blocks_of_join) {
    constexpr int kFewestOfShare = 2;
    units_ = pairs_ ? heads_ / 2 * tiles_ + heads_ % 2 * (tiles_ + 1) / 2 : heads_ * tiles_;
    for (int unit = 0; unit < std::min(tiles_, units_); ++unit) {
      blocks_of_unit_ =
          std::max(blocks_of_unit_, TileOf(unit, 0).blocks + (pairs_ ? TileOf(unit, 1).blocks : 0));
    }
    whole_units_ = units_ / processors * processors;
    const int64_t left = int64_t{units_ - whole_units_} * blocks_of_unit_;
    const int cut = std::max(static_cast<int>(CeilDiv(left, processors)), kFewestOfShare);
    const bool cuts = left > 0 && cut + blocks_of_join < blocks_of_unit_;
    share_ = cuts ? cut : blocks_of_unit_;
    workers_ = whole_units_ > 0 ? processors : static_cast<int>(CeilDiv(left, share_));
    length_ = int64_t{units_ / processors} * blocks_of_unit_ + (left == 0 ? 0 : share_) +
              (cuts ? blocks_of_join : 0);
  }

  int heads_;
  int kv_seq_;
  int seen_by_first_;
  int tiles_;  // Of one head.
  int shift_ = 0;
  bool pairs_ = false;
  int units_ = 0;
  int whole_units_ = 0;  // Those of the full waves.
  int blocks_of_unit_ = 0;
  int share_ = 0;  // A worker's blocks in the last wave.
  int workers_ = 0;
  int64_t length_ = 0;
};

}  // namespace heddle
