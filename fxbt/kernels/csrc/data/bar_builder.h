// Aggregates one contract's trades, quotes and orders into bars. docs/guides/events.md has the
// rules in words.
#pragma once
#include "bar_clock.h"
#include "book_stats.h"
#include "order_book.h"

// A step back in time up to this long is a feed's jitter. A longer one is a file out of order.
constexpr i64 JITTER_NS = 1'000'000'000;
// After this long with no bar the market may have been shut, and its book not open to orders.
constexpr i64 QUIET_NS = 60'000'000'000;

// How to cut bars. `kind` is a BarKind, and `size` fills a bar that is not cut by time.
struct Recipe {
  i64 kind;
  f64 size;
  i64 length_ns;  // of a time bar; 0 lets it run to the end of its period
  i64 latency_ns;
  i64 depth;  // how many levels of the book the data can show; 0 for none
  i64 by_mid, counts_trades;
};

// A finished bar, with prices not yet rounded to ticks.
struct BuiltBar {
  i64 open_ns, close_ns, origin;
  f64 prices[4];  // open, high, low, close
  f64 volume, bought, sold;
};

// Counts of irregular events, from which Python makes warnings and errors.
struct Anomalies {
  AnomalyCount late, unfit_books, unknown_orders, unpriced_trades, other_venues;
  i64 unsided_trades, events, last_origin;
};

// Ascending times at which a time bar must begin. They span the events that they come with.
struct Periods {
  const i64* starts_ns;
  i64 count;
};

// Takes events in time order, and appends each bar to `bars` when it closes.
class BarBuilder {
 public:
  std::vector<BuiltBar> bars;
  std::vector<BookSample> book_samples;  // one for each bar, if there is a book
  Anomalies anomalies{};

  explicit BarBuilder(const Recipe& recipe)
      : recipe_(recipe), clock_(recipe.kind, recipe.size), depth_(i32(recipe.depth)) {}

  // Takes one event and the book levels that came with it. Returns false, having done nothing, if
  // the event is out of order.
  bool add(const Event& event, const Level* levels, i32 level_count, Periods periods) {
    if (event.time_ns < now_ns_) {
      if (now_ns_ - event.time_ns > JITTER_NS) return false;
      anomalies.late.record(event.origin);
    }
    advance(event.time_ns, periods);
    anomalies.last_origin = event.origin;
    if (anomalies.events++ == 0) venue_ = event.venue;
    if (depth_) read_book(event, levels, level_count);
    if (event.action == TRADE) trade(event);
    if (depth_ && !level_count && (event.flags & LAST)) show_orders();
    return true;
  }

  // Moves the clock forward, which may close a time bar. Every event before `time_ns` must have
  // been added.
  void advance(i64 time_ns, Periods periods) {
    periods_ = periods;
    if (time_ns <= now_ns_) return;
    // Changes to levels carry no end mark. They are whole once time has moved on.
    if (levels_pending_) show_orders();
    now_ns_ = time_ns;
    if (is_open_ && now_ns_ >= end_ns_) close_bar(end_ns_);
    if (depth_) tracker_.advance_to(now_ns_, depth_);
  }

  template <class Archive> void serialise(Archive& archive) {
    archive(bars, book_samples, anomalies, clock_, venue_, tick_side_, orders_, shown_, tracker_,
            bar_);
    archive(now_ns_, end_ns_, marked_ns_, closed_ns_, last_price_);
    archive(has_closed_, is_open_, in_snapshot_, levels_pending_);
  }

  void prefetch(const Event& event) const { orders_.prefetch(event.order_id); }

  // Closes the last bar at the end of the data.
  void finish(Periods periods) {
    periods_ = periods;
    if (levels_pending_) show_orders();
    if (is_open_) close_bar(recipe_.kind == TIME_BARS ? end_ns_ : marked_ns_ + 1);
  }

 private:
  // Updates the book from an event that either carries its levels or changes one order.
  void read_book(const Event& event, const Level* levels, i32 level_count) {
    const u8 action = event.action;
    const bool is_order = action == ADD || action == CANCEL || action == MODIFY ||
                          action == SET_LEVEL || action == CLEAR;
    if (!is_order && !event.shows_book) return;
    if (event.venue != venue_) anomalies.other_venues.record(event.origin);
    const bool is_snapshot = event.flags & SNAPSHOT;
    if (is_snapshot || action == CLEAR) tracker_.invalidate();
    if (event.shows_book) {
      for (i32 side = 0; side < 2; ++side) {
        Ladder& ladder = shown_.sides[side];
        i32 count = 0;
        for (const Level* level = levels + side * level_count;
             level < levels + (side + 1) * level_count; ++level)
          if (level->price == level->price && level->size > 0.0)
            ladder.levels[count++] = Level{side ? -level->price : level->price, level->size};
        ladder.count = count;
      }
      return see_book(is_ordered(shown_.sides[0]) && is_ordered(shown_.sides[1]));
    }
    // Older files begin a snapshot with no record that clears the book.
    if (is_snapshot && !in_snapshot_) orders_.clear();
    if (in_snapshot_ && !is_snapshot) show_orders();
    in_snapshot_ = is_snapshot;
    if (!orders_.apply(event)) anomalies.unknown_orders.record(event.origin);
    levels_pending_ = action == SET_LEVEL;
  }

  static bool is_ordered(const Ladder& ladder) {
    bool ordered = ladder.count > 0;
    for (i32 i = 1; i < ladder.count; ++i)
      ordered &= ladder.levels[i].price < ladder.levels[i - 1].price;
    return ordered;
  }

  // Passes the best levels of the rebuilt book to the tracker.
  void show_orders() {
    levels_pending_ = false;
    bool changed = false;
    auto resized = [&](i32 side, i32 rank, f64 size) {
      tracker_.see_size(side, rank, shown_.sides[side].levels[rank].size = size);
      changed = true;
    };
    if (!(tracker_.is_current() && orders_.show_sizes(resized)) && orders_.show(shown_))
      return see_book(shown_.sides[0].count && shown_.sides[1].count);
    tracker_.settle();
    changed ? book_changed() : tracker_.advance_to(now_ns_, depth_);
  }

  // Passes `shown_` to the tracker, unless it is crossed or is not whole.
  void see_book(bool is_whole) {
    if (!is_whole || shown_.bid() > shown_.ask()) {
      anomalies.unfit_books.record(anomalies.last_origin);
      return tracker_.invalidate();
    }
    tracker_.see(shown_, depth_);
    book_changed();
  }

  void book_changed() {
    if (!recipe_.by_mid) return tracker_.advance_to(now_ns_, depth_);
    mark(mid());
    tracker_.advance_to(now_ns_, depth_);
    if (!recipe_.counts_trades) count(side_by_tick(mid()), mid(), 0.0);
  }

  f64 mid() const { return (tracker_.top.bid() + tracker_.top.ask()) / 2; }

  void trade(const Event& event) {
    const f64 price = event.price, size = event.size > 0.0 ? event.size : 0.0;
    if (price != price) return anomalies.unpriced_trades.record(event.origin);
    const i32 by_tick = side_by_tick(price);
    i32 side = event.side;
    if (side == 0) {
      ++anomalies.unsided_trades;
      side = tracker_.has_book && price != mid() ? i32(sign(price - mid())) : by_tick;
    }
    if (recipe_.by_mid && !tracker_.has_book) return;
    mark(recipe_.by_mid ? mid() : price);
    bar_.volume += size;
    bar_.bought += side > 0 ? size : 0.0;
    bar_.sold += side < 0 ? size : 0.0;
    if (depth_) tracker_.trade(side, price, size);
    count(side, price, size);
  }

  // The tick rule: the direction of the last change in price.
  i32 side_by_tick(f64 price) {
    tick_side_ = price > last_price_ ? 1 : price < last_price_ ? -1 : tick_side_;
    last_price_ = price;
    return tick_side_;
  }

  // Counts a trade or quote toward a bar that is not cut by time, and closes the bar if it is full.
  void count(i32 side, f64 price, f64 size) {
    if (recipe_.kind != TIME_BARS && clock_.add(side, price, size)) close_bar(now_ns_ + 1);
  }

  // Adds a price to the open bar, opening one if there is none.
  void mark(f64 price) {
    if (!is_open_) open_bar(price);
    bar_.prices[1] = larger(bar_.prices[1], price);
    bar_.prices[2] = smaller(bar_.prices[2], price);
    bar_.prices[3] = price;
    marked_ns_ = now_ns_;
  }

  void open_bar(f64 price) {
    // Bars that are cut within one timestamp are set a nanosecond apart, to keep their order.
    i64 open_ns = has_closed_ ? larger(now_ns_, closed_ns_) : now_ns_;
    if (recipe_.kind == TIME_BARS) {
      const i64* starts = periods_.starts_ns;
      const i64* next = std::upper_bound(starts + 1, starts + periods_.count - 1, now_ns_);
      const i64 length_ns = recipe_.length_ns ? recipe_.length_ns : *next - next[-1];
      open_ns = now_ns_ - (now_ns_ - next[-1]) % length_ns;
      end_ns_ = smaller(open_ns + length_ns, *next);
    }
    if (!has_closed_) tracker_.send();
    if (!has_closed_ || open_ns - closed_ns_ > QUIET_NS)
      tracker_.arrive_at(has_closed_ ? larger(now_ns_, closed_ns_ + recipe_.latency_ns) : now_ns_);
    bar_ = BuiltBar{open_ns, 0, anomalies.last_origin, {price, price, price, price}, 0.0, 0.0, 0.0};
    is_open_ = true;
  }

  void close_bar(i64 close_ns) {
    closed_ns_ = bar_.close_ns = larger(close_ns, bar_.open_ns + 1);
    bars.push_back(bar_);
    has_closed_ = true, is_open_ = false;
    if (!depth_) return;
    tracker_.advance_to(bar_.close_ns, depth_);
    book_samples.push_back(tracker_.close());
    tracker_.send();
    tracker_.arrive_at(bar_.close_ns + recipe_.latency_ns);
  }

  Recipe recipe_;
  BarClock clock_;
  i32 depth_, venue_ = 0, tick_side_ = 0;
  Periods periods_{};
  OrderBook orders_;
  BookTop shown_;
  BookTracker tracker_;
  BuiltBar bar_{};
  i64 now_ns_ = std::numeric_limits<i64>::min(), end_ns_ = std::numeric_limits<i64>::max();
  i64 marked_ns_ = 0, closed_ns_ = 0;
  f64 last_price_ = ABSENT;
  bool has_closed_ = false, is_open_ = false, in_snapshot_ = false, levels_pending_ = false;
};
