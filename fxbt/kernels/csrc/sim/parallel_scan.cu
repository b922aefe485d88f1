// One agent's path, walked in parallel. It is exact for an account that uses only BY_TABLE: each
// order then fills whole or not at all, so the position is always one of a few levels, and the next
// decision depends on nothing else. Totals are integers, so they add up alike in any order.
//
// Each stretch of rows is walked from every level. The results are chained to find where each
// really starts, and it is walked again from there, this time recording.
#include "parallel_scan.h"
#include "team.h"

FXBT_FN i64 wrapping_sum(i64 a, i64 b) { return i64(u64(a) + u64(b)); }

// `earlier` and then whichever of `by_level` starts where it ends. A sum that wraps does no harm:
// the recording walk meets the overflow first.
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

// The leg as it enters row `first`, after `before`. Only its open round trip is unknown.
FXBT_FN Leg entering(const Scan& in, const Leg& carried, i64 first, const SegmentResult& before) {
  if (first == 0) return carried;
  const i64 max_lots = in.terms->max_lots, bar = first - 1;
  Leg leg{};
  leg.ledger = ledger_at_close(in.bars[bar], level_lots(in.sources->space, max_lots, before.level));
  each_total(leg.ledger, [&](i32 i, i64& total) { total = before.totals[i]; });
  leg.ledger.fees_paid = fees_on_totals(*in.terms, leg.ledger);
  leg.bars = carried.bars + first;
  const Cap full{max_lots, NO_CAUSE};
  const OrderRequest request =
      ask<BY_TABLE>(*in.sources, in.arrays, bar, leg, Allowance{full, full, full});
  leg.exposure = request.exposure;
  leg.waiting = request.order;
  return leg;
}

struct FillCounter : NoSink {
  i64 fills;

  static constexpr bool SHARES_ROWS = false;

  FXBT_FN void fill(const Fill&) { ++fills; }
  FXBT_FN void on(i32) {}
  FXBT_FN void intervene(i64, i64, i64, i64) {}
  FXBT_FN void decided(i64, const Leg&, Action, f64) {}
  FXBT_FN void settled(const Row&, const Leg*, i32, f64) {}
};

// Fills `results` [stretches, levels]. The first stretch starts from the carried leg in each.
FXBT_KERNEL void survey_segments(Segmentation cuts, const Terms* terms, const Limits* limits,
                                 const DecisionSource* sources, const Bar* bars, const Row* rows,
                                 const Action* table, const Leg* carried, SegmentResult* results) {
  const Scan in{terms, limits, sources, 1, bars, nullptr, rows, {nullptr, table, nullptr}};
  for_threads(cuts.segments * cuts.levels, [&](u32 job) {
    const i64 first = job / u32(cuts.levels) * cuts.segment_rows;
    SegmentResult result{job % u32(cuts.levels), 0, 0, {}};
    Leg leg = entering(in, *carried, first, result);
    Account account{};
    FillCounter counter{};
    scan_account<BY_TABLE>(in, first, smaller(first + cuts.segment_rows, cuts.rows), &leg, account,
                           counter);
    const i64 lots = leg.ledger.position_lots;
    result.level = held_level(sources->space, terms->max_lots, lots);
    result.fault = leg.ledger.fault != NO_FAULT ||
                   level_lots(sources->space, terms->max_lots, result.level) != lots;
    result.fills = counter.fills;
    each_total(leg.ledger, [&](i32 i, i64 total) { result.totals[i] = total; });
    results[job] = result;
  });
}

// Fills `by_group` [groups, levels], so that finding a start takes about the root of the stretches.
FXBT_KERNEL void chain_segments(Segmentation cuts, const SegmentResult* results,
                                SegmentResult* by_group) {
  for_threads(cuts.groups * cuts.levels, [&](u32 job) {
    const i64 first = job / u32(cuts.levels) * cuts.group_segments;
    SegmentResult result{job % u32(cuts.levels), 0, 0, {}};
    for (i64 at = first; at < smaller(first + cuts.group_segments, cuts.segments); ++at)
      result = chained(result, results + at * cuts.levels);
    by_group[job] = result;
  });
}

// `counts` must come in with every row. A fault sets them to none.
FXBT_KERNEL void record_segments(Segmentation cuts, const Terms* terms, const Limits* limits,
                                 const DecisionSource* sources, const Bar* bars, const Row* rows,
                                 const Action* table, const Leg* carried,
                                 const SegmentResult* results, const SegmentResult* by_group,
                                 i64* position_lots, f64* net_pnl, f64* equity, Action* chosen,
                                 Fill* fills, i32* fill_legs, SegmentEnd* segment_ends,
                                 Counts* counts) {
  const Scan in{terms, limits, sources, 1, bars, nullptr, rows, {nullptr, table, nullptr}};
  for_threads(cuts.segments, [&](i64 segment) {
    const i64 group = segment / cuts.group_segments, first = segment * cuts.segment_rows;
    SegmentResult before{};
    for (i64 at = 0; at < group; ++at) before = chained(before, by_group + at * cuts.levels);
    for (i64 at = group * cuts.group_segments; at < segment; ++at)
      before = chained(before, results + at * cuts.levels);

    Leg leg = entering(in, *carried, first, before);
    Account account{};
    Recorder recorder{{position_lots, net_pnl, equity},
                      chosen,
                      fills,
                      fill_legs,
                      nullptr,
                      {0, before.fills, 0},
                      0};
    if (!before.fault)
      scan_account<BY_TABLE>(in, first, smaller(first + cuts.segment_rows, cuts.rows), &leg,
                             account, recorder);
    if (before.fault || leg.ledger.fault != NO_FAULT) counts->rows = 0;
    if (segment + 1 == cuts.segments) counts->fills = recorder.counts.fills;
    segment_ends[segment] = SegmentEnd{leg, before.fills, recorder.counts.fills};
  });
}

// A round trip's fees are a float sum, which must be added in order. A stretch that saw a trip end
// knows the next from its start, so it follows that one through later stretches' fills. The one
// that reaches the end leaves the final `leg`.
FXBT_KERNEL void join_segments(Segmentation cuts, const Terms* terms,
                               const SegmentEnd* segment_ends, const Counts* counts, Fill* fills,
                               Leg* leg) {
  for_threads(counts->rows ? cuts.segments : 0, [&](i64 segment) {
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
    *leg = segment_ends[cuts.segments - 1].leg;
    leg->ledger.trip_cash_halfticks = ledger.trip_cash_halfticks;
    leg->ledger.trip_fees = ledger.trip_fees;
  });
}
