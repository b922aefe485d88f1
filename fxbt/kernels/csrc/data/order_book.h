// Rebuilds price levels from single orders, or from changes to levels.
#pragma once
#include <algorithm>
#include <vector>

#include "events.h"

struct RestingOrder {
  u64 id;
  f64 price, size;
  i32 side;  // 0 marks an empty slot
};

// A hash table of orders by id. It uses open addressing, because a node for each order would cost
// more than all the rest of a rebuild.
class RestingOrders {
 public:
  // The order's slot, or the empty one where it would go.
  RestingOrder& find(u64 id) {
    size_t slot = home(id);
    while (slots_[slot].side != 0 && slots_[slot].id != id) slot = next(slot);
    return slots_[slot];
  }

  void prefetch(u64 id) const { __builtin_prefetch(&slots_[home(id)]); }

  // A book that is being restated will be about as large again, so the slots are kept.
  void clear() {
    if (count_ * 64 < slots_.size()) *this = RestingOrders{};
    std::fill(slots_.begin(), slots_.end(), RestingOrder{});
    count_ = 0;
  }

  void insert(const RestingOrder& order) {
    if (++count_ > slots_.size() / 4) {
      std::vector<RestingOrder> old(2 * slots_.size());
      old.swap(slots_);
      --shift_;
      for (const RestingOrder& each : old)
        if (each.side != 0) find(each.id) = each;
    }
    find(order.id) = order;
  }

  // Removes an order. Later entries move back into the hole, so that no search passes over a dead
  // one.
  void erase(RestingOrder& order) {
    const size_t mask = slots_.size() - 1;
    size_t hole = &order - slots_.data();
    for (size_t slot = next(hole); slots_[slot].side != 0; slot = next(slot))
      if (((slot - home(slots_[slot].id)) & mask) >= ((slot - hole) & mask))
        slots_[hole] = slots_[slot], hole = slot;
    slots_[hole].side = 0;
    --count_;
  }

  template <class Archive> void serialise(Archive& archive) { archive(slots_, count_, shift_); }

 private:
  size_t home(u64 id) const { return id * 0x9E3779B97F4A7C15ULL >> shift_; }
  size_t next(size_t slot) const { return (slot + 1) & (slots_.size() - 1); }

  std::vector<RestingOrder> slots_ = std::vector<RestingOrder>(16);
  size_t count_ = 0;
  i32 shift_ = 60;
};

// The total size at every price on both sides, and the orders that make it up.
class OrderBook {
 public:
  // Applies one change. Returns false if the event names an order that the book does not hold.
  bool apply(const Event& event) {
    if (event.action == CLEAR) clear();
    if (event.side == 0 || event.action == CLEAR) return true;
    const bool is_priced = event.price == event.price;
    if (event.action == SET_LEVEL || (event.flags & TOP_OF_BOOK)) {
      if (event.action != SET_LEVEL) levels_[side_index(event.side)].clear();
      moved_[side_index(event.side)] = true;
      if (is_priced) resize(event.side, event.price, event.size, true);
      return true;
    }
    RestingOrder& held = orders_.find(event.order_id);
    const bool is_known = held.side != 0;
    if (is_known) {
      const f64 taken = event.action == CANCEL ? smaller(event.size, held.size) : held.size;
      resize(held.side, held.price, -taken, false);
      if ((held.size -= taken) <= 0.0) orders_.erase(held);
    }
    if (event.action != CANCEL && is_priced && event.size > 0.0) {
      orders_.insert(RestingOrder{event.order_id, event.price, event.size, event.side});
      resize(event.side, event.price, event.size, false);
    }
    return is_known || event.action == ADD;
  }

  void prefetch(u64 order_id) const { orders_.prefetch(order_id); }

  void clear() {
    orders_.clear();
    for (i32 side = 0; side < 2; ++side) levels_[side].clear(), moved_[side] = true;
  }

  // If the best prices are all as they were, calls resized(side, rank, size) for each of their
  // levels that was touched, and returns true.
  template <class Resized> bool show_sizes(Resized resized) {
    if (moved_[0] || moved_[1]) return false;
    for (i32 side = 0; side < 2; ++side)
      for (u32& ranks = touched_[side]; ranks; ranks &= ranks - 1)
        resized(side, __builtin_ctz(ranks), levels_[side].rbegin()[__builtin_ctz(ranks)].size);
    return true;
  }

  // Brings `top` up to date, and returns whether that may have changed it.
  bool show(BookTop& top) {
    const bool any = moved_[0] || moved_[1] || touched_[0] || touched_[1];
    for (i32 side = 0; side < 2; ++side) {
      if (!moved_[side] && !touched_[side]) continue;
      Ladder& ladder = top.sides[side];
      ladder.count = i32(smaller<size_t>(levels_[side].size(), BOOK_DEPTH));
      std::copy_n(levels_[side].rbegin(), ladder.count, ladder.levels);
      moved_[side] = false, touched_[side] = 0;
    }
    return any;
  }

  template <class Archive> void serialise(Archive& archive) {
    archive(orders_, levels_[0], levels_[1], moved_, touched_);
  }

 private:
  // Adds `size` to the level at `price`, or with `replace` sets it. An empty level is removed.
  void resize(i32 side, f64 price, f64 size, bool replace) {
    std::vector<Level>& levels = levels_[side_index(side)];
    price *= side;
    // Most changes are near the touch, which is at the end.
    auto at = levels.end();
    for (i32 near = 0; near < BOOK_DEPTH && at != levels.begin() && at[-1].price >= price; ++near)
      --at;
    if (at != levels.begin() && at[-1].price >= price)
      at = std::partition_point(levels.begin(), at, [&](Level l) { return l.price < price; });
    const bool is_new = at == levels.end() || at->price != price;
    if (is_new) at = levels.insert(at, Level{price, 0.0});
    const f64 before = at->size;
    at->size = replace ? size : before + size;
    // Fractional sizes do not cancel exactly.
    const bool is_gone = !(at->size > (replace ? 0.0 : before * 1e-12));
    if (const i64 rank = levels.end() - at - 1; rank < BOOK_DEPTH)
      touched_[side_index(side)] |= 1u << rank, moved_[side_index(side)] |= is_new || is_gone;
    if (is_gone) levels.erase(at);
  }

  RestingOrders orders_;
  std::vector<Level> levels_[2];  // ascending, with prices signed as in Ladder
  // Since the best levels were last shown: whether a price came or went, and a bit for each rank.
  bool moved_[2] = {true, true};
  u32 touched_[2] = {};
};
