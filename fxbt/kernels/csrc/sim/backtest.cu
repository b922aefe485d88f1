// The entry point of a sequential backtest, for both devices.
#include "backtest.h"
#include "team.h"

// Runs one account through `row_count` rows and records them. Each bar depends on the one before,
// so one thread does it all.
FXBT_KERNEL void backtest_rows(i64 flags, const Terms* terms, const Limits* limits,
                               const DecisionSource* sources, i64 leg_count, const Bar* bars,
                               const Book* books, const Row* rows, const RowFacts* facts,
                               const f64* exposures, const Action* table,
                               const RollingStats* rolling_stats, i64 row_count, Leg* legs,
                               PortfolioLeg* portfolio_legs, Account* account, i64* position_lots,
                               f64* net_pnl, f64* equity, Action* chosen, Fill* fills,
                               i32* fill_legs, Intervention* interventions, Counts* counts) {
  const Scan in{terms, limits,        sources, i32(leg_count),
                bars,  books,         rows,    {exposures, table, rolling_stats},
                facts, portfolio_legs};
  for_threads(1, [&](u32) {
    with_flags(flags, [&](auto compiled) {
      Recorder recorder{
          {position_lots, net_pnl, equity}, chosen, fills, fill_legs, interventions, {}, 0};
      recorder.counts.rows =
          scan_account<decltype(compiled)::value>(in, 0, row_count, legs, *account, recorder);
      *counts = recorder.counts;
    });
  });
}
