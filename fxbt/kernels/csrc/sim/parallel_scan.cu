// Backtests one agent with a parallel prefix scan over segments of rows.
//
// It is exact for an account whose only flag is BY_TABLE: each order then fills whole or not at
// all, so the position is always one of a few levels, and the next decision depends on nothing
// else. Totals are integers, so they add up alike in any order.
//
// Each segment is first simulated from every level. The results are chained to find the level that
// each really starts from, and it is simulated again from there, this time recording.
#include "parallel_scan.h"
#include "team.h"

FXBT_FN i64 wrapping_sum(i64 a, i64 b) { return i64(u64(a) + u64(b)); }

// Combines `earlier` with whichever of `by_level` starts at the level where it ends. A sum that
// wraps does no harm: the recording pass meets the overflow first.
FXBT_FN SegmentResult chained(const SegmentResult& earlier, const SegmentResult* by_level) {
  SegmentResult next = by_level[earlier.level];
  next.fault |= earlier.fault;
  next.fills += earlier.fills;
  for (i32 i = 0; i < TOTALS; ++i) next.totals[i] = wrapping_sum(next.totals[i], earlier.totals[i]);
  return next;
}

template <class Body> FXBT_FN void each_total(Ledger& ledger, Body body) {
  body(0, ledger.profit_halfticks);
  body(1, ledger.traded_lots[MAKER]), body(2, ledger.traded_lots[TAKER]);
  body(3, ledger.traded_notional[MAKER]), body(4, ledger.traded_notional[TAKER]);
  body(5, ledger.spread_paid_halfticks), body(6, ledger.slippage_paid_halfticks);
}

// Rebuilds the leg as it enters row `first`, from the result of all the rows before. Only its open
// round trip is unknown.
FXBT_FN Leg leg_at_row(const Scan& in, const Leg& carried, i64 first, const SegmentResult& before) {
  if (first == 0) return carried;
  const i64 max_lots = in.terms->max_lots, bar = first - 1;
  Leg leg{};
  leg.ledger = ledger_at_close(in.bars[bar], level_lots(in.sources->space, max_lots, before.level));
  each_total(leg.ledger, [&](i32 i, i64& total) { total = before.totals[i]; });
  leg.ledger.fees_paid = fees_on_totals(*in.terms, leg.ledger);
  leg.bars = carried.bars + first;
  const Cap full{max_lots, NO_CAUSE};
  const OrderRequest request =
      request_order<BY_TABLE>(*in.sources, in.arrays, bar, leg, Allowance{full, full, full});
  leg.exposure = request.exposure;
  leg.waiting = request.order;
  return leg;
}

struct FillCounter : NoSink {
  i64 fills;

  static constexpr bool SHARES_ROWS = false;

  FXBT_FN void fill(const Fill&) { ++fills; }
  FXBT_FN void select_leg(i32) {}
  FXBT_FN void intervene(i64, i64, i64, i64) {}
  FXBT_FN void decided(i64, const Leg&, Action, f64) {}
  FXBT_FN void settled(const Row&, const Leg*, i32, f64) {}
};

// Pass 1 simulates each segment from each level, into `results` [segments, levels]. The first
// segment starts from the carried leg whatever the level.
FXBT_KERNEL void survey_segments(Segmentation split, const Terms* terms, const Limits* limits,
                                 const DecisionSource* sources, const Bar* bars, const Row* rows,
                                 const Action* table, const Leg* carried, SegmentResult* results) {
  const Scan in{terms,   limits, sources, 1, bars, nullptr, rows, {nullptr, table, nullptr},
                nullptr, nullptr};
  for_threads(split.segments * split.levels, [&](u32 job) {
    const i64 first = job / u32(split.levels) * split.segment_rows;
    SegmentResult result{job % u32(split.levels), 0, 0, {}};
    Leg leg = leg_at_row(in, *carried, first, result);
    Account account{};
    FillCounter counter{};
    scan_account<BY_TABLE>(in, first, smaller(first + split.segment_rows, split.rows), &leg,
                           account, counter);
    const i64 lots = leg.ledger.position_lots;
    result.level = held_level(sources->space, terms->max_lots, lots);
    result.fault = leg.ledger.fault != NO_FAULT ||
                   level_lots(sources->space, terms->max_lots, result.level) != lots;
    result.fills = counter.fills;
    each_total(leg.ledger, [&](i32 i, i64 total) { result.totals[i] = total; });
    results[job] = result;
  });
}

// Pass 2 combines the segments of each group, into `by_group` [groups, levels]. Finding where a
// segment starts then takes steps in proportion to the square root of the number of segments.
FXBT_KERNEL void chain_segments(Segmentation split, const SegmentResult* results,
                                SegmentResult* by_group) {
  for_threads(split.groups * split.levels, [&](u32 job) {
    const i64 first = job / u32(split.levels) * split.group_segments;
    SegmentResult result{job % u32(split.levels), 0, 0, {}};
    for (i64 at = first; at < smaller(first + split.group_segments, split.segments); ++at)
      result = chained(result, results + at * split.levels);
    by_group[job] = result;
  });
}

// Pass 3 simulates each segment from its true start, and records it. `counts->rows` must come in as
// the number of rows. A fault sets it to 0.
FXBT_KERNEL void record_segments(Segmentation split, const Terms* terms, const Limits* limits,
                                 const DecisionSource* sources, const Bar* bars, const Row* rows,
                                 const Action* table, const Leg* carried,
                                 const SegmentResult* results, const SegmentResult* by_group,
                                 i64* position_lots, f64* net_pnl, f64* equity, Action* chosen,
                                 Fill* fills, i32* fill_legs, SegmentEnd* segment_ends,
                                 Counts* counts) {
  const Scan in{terms,   limits, sources, 1, bars, nullptr, rows, {nullptr, table, nullptr},
                nullptr, nullptr};
  for_threads(split.segments, [&](i64 segment) {
    const i64 group = segment / split.group_segments, first = segment * split.segment_rows;
    SegmentResult before{};
    for (i64 at = 0; at < group; ++at) before = chained(before, by_group + at * split.levels);
    for (i64 at = group * split.group_segments; at < segment; ++at)
      before = chained(before, results + at * split.levels);

    Leg leg = leg_at_row(in, *carried, first, before);
    Account account{};
    Recorder recorder{{position_lots, net_pnl, equity},
                      chosen,
                      fills,
                      fill_legs,
                      nullptr,
                      {0, before.fills, 0},
                      0};
    if (!before.fault)
      scan_account<BY_TABLE>(in, first, smaller(first + split.segment_rows, split.rows), &leg,
                             account, recorder);
    if (before.fault || leg.ledger.fault != NO_FAULT) counts->rows = 0;
    if (segment + 1 == split.segments) counts->fills = recorder.counts.fills;
    segment_ends[segment] = SegmentEnd{leg, before.fills, recorder.counts.fills};
  });
}

// Pass 4 computes the profit of round trips that cross segments. A trip's fees are a float sum,
// which must be added in order. A segment that saw a trip end knows the next from its start, so it
// follows that one through later segments' fills. The one that reaches the end writes the final
// `leg`.
FXBT_KERNEL void join_segments(Segmentation split, const Terms* terms,
                               const SegmentEnd* segment_ends, const Counts* counts, Fill* fills,
                               Leg* leg) {
  for_threads(counts->rows ? split.segments : 0, [&](i64 segment) {
    const SegmentEnd& segment_end = segment_ends[segment];
    bool knows_trip = segment == 0;
    for (i64 at = segment_end.first_fill; at < segment_end.end_fill; ++at)
      knows_trip |= fills[at].ends_trip != 0;
    if (!knows_trip) return;
    Ledger ledger = segment_end.leg.ledger;
    for (i64 at = segment_end.end_fill; at < counts->fills; ++at) {
      Fill fill = fills[at];
      track_trip(*terms, ledger, fill);
      ledger.position_lots += fill.lots;
      if (!fill.ends_trip) continue;
      fills[at].trip_pnl = fill.trip_pnl;
      return;
    }
    *leg = segment_ends[split.segments - 1].leg;
    leg->ledger.trip_cash_halfticks = ledger.trip_cash_halfticks;
    leg->ledger.trip_fees = ledger.trip_fees;
  });
}
