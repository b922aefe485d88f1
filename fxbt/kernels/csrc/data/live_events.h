// Unpacks and validates the events that the live feed sends. docs/reference/live-feed.md has their
// layout.
#pragma once
#include "events.h"

struct WireEvent {
  i64 time_ns;
  f64 price, size;
  u64 order_id;
  signed char side;
  u8 action, flags, shows_book;
};
static_assert(sizeof(WireEvent) == 40);

// Turns wire records into events. Each record is followed by its `shown` bids and asks, which go to
// `levels`.
inline void unpack_events(const u8* bytes, i64 count, i64 shown, Event* events, f64* levels) {
  const size_t level_bytes = 2 * shown * sizeof(Level);
  for (i64 row = 0; row < count; ++row, bytes += sizeof(WireEvent) + level_bytes) {
    WireEvent sent;
    memcpy(&sent, bytes, sizeof sent);
    events[row] = Event{sent.time_ns, 0,           sent.price, sent.size,      sent.order_id, 0, 0,
                        sent.side,    sent.action, sent.flags, sent.shows_book};
    if (shown) memcpy(levels + 4 * shown * row, bytes + sizeof sent, level_bytes);
  }
}

// Validates events. `sound` gets how many events come before the first that a bar builder could not
// take.
inline void check_events(const Event* events, const f64* levels, i64 count, i64 shown,
                         i64 earliest_ns, i64 latest_ns, f64 max_price, i64* sound) {
  // NaN stands for no value, and passes.
  auto is_bad = [&](f64 price, f64 size) { return magnitude(price) > max_price || size < 0.0; };
  for (*sound = 0; *sound < count; ++*sound) {
    const Event& event = events[*sound];
    bool bad = event.time_ns < earliest_ns || event.time_ns > latest_ns ||
               is_bad(event.price, event.size) || event.size == INFINITE || event.side < -1 ||
               event.side > 1 || event.shows_book > (shown > 0) ||
               !strchr("TACMRLFN", event.action);
    for (i64 level = 0; level < 2 * shown; ++level, levels += 2)
      bad |= event.shows_book && is_bad(levels[0], levels[1]);
    if (bad) return;
  }
}

// How far a feed has got through its events. A restarted publisher is matched to this position.
struct FeedPosition {
  i64 time_ns, events;  // the latest time, and how many events there have been since it came
  i64 watermark_ns;
  i64 late, restatements;
};

// Advances `place` over the events. A live feed cannot be sorted, so a late event is restamped with
// the current time.
inline void advance_position(Event* events, i64 count, FeedPosition* place) {
  for (Event* event = events; event < events + count; ++event) {
    if (event->time_ns > place->time_ns) place->time_ns = event->time_ns, place->events = 0;
    const i64 now_ns = larger(place->time_ns, place->watermark_ns);
    ++place->events;
    place->late += event->time_ns < now_ns;
    place->restatements += event->action == CLEAR || (event->flags & SNAPSHOT) || event->shows_book;
    event->time_ns = now_ns;
  }
}
