// The entry point of a sweep, for both devices.
#include "sweep.h"
#include "team.h"

// Simple accounts give up registers, so that more threads hide each other's waits. A portfolio's
// state is in memory anyway, and its runs are few.
#define RESIDENT_BLOCKS (SCAN_FLAGS & SEVERAL_LEGS ? 1 : SCAN_FLAGS & ~(BY_ANY | STOPS) ? 7 : 13)

// Advances every run through rows [first_row, end_row), with one thread for each. A run is a pair
// of a strategy variant and a setting, each of which has one record for every leg. A warp's threads
// read the same bar, so it is loaded once for all.
FXBT_KERNEL void FXBT_BOUNDS(64, RESIDENT_BLOCKS)
    sweep_rows(i64 flags, const Terms* terms, const Limits* limits, const DecisionSource* sources,
               i64 leg_count, const Bar* bars, const Book* books, const Row* rows,
               const RowFacts* facts, const f64* exposures, const Action* table,
               const RollingStats* rolling_stats, i64 first_row, i64 end_row, i64 runs,
               i64 setting_count, i64 workers, Leg* legs, PortfolioLeg* portfolio_legs,
               Account* accounts, RunStats* all_stats) {
  with_flags(flags, [&](auto compiled) {
    for_threads(runs, workers, [&](i64 run) {
      const i64 setting = run % setting_count * leg_count, source = run / setting_count * leg_count;
      const Scan in{terms + setting,
                    limits + setting,
                    sources + source,
                    i32(leg_count),
                    bars,
                    books,
                    rows,
                    {exposures, table, rolling_stats},
                    facts,
                    portfolio_legs + (flags & SEVERAL_LEGS ? run * leg_count : 0)};
      RunStats run_stats = all_stats[run];
      if (first_row == 0) run_stats.period_start = in.limits->cash;
      scan_account<decltype(compiled)::value>(in, first_row, end_row, legs + run * leg_count,
                                              accounts[run], run_stats);
      all_stats[run] = run_stats;
    });
  });
}
