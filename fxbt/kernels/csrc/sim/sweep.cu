#include "sweep.h"
#include "team.h"

// One thread for each run: every pair of a plan and a setting, each of which has one record for
// every leg. A warp's threads read the same bar, so it is loaded once for all. The bounds move
// seldom-used state out of registers, which fits half as many threads again.
FXBT_KERNEL void FXBT_BOUNDS(64, 7)
    sweep_rows(i64 uses, const Terms* terms, const Limits* limits, const DecisionSource* plans,
               i64 leg_count, const Bar* bars, const Book* books, const Row* rows,
               const f64* exposures, const Action* table, const RollingStats* trails, i64 first_row,
               i64 end_row, i64 runs, i64 setting_count, i64 workers, Leg* legs, Account* accounts,
               RunStats* tallies) {
  with_uses(uses, [&](auto set) {
    for_threads(runs, workers, [&](i64 run) {
      const i64 setting = run % setting_count * leg_count, plan = run / setting_count * leg_count;
      const Scan in{terms + setting,
                    limits + setting,
                    plans + plan,
                    i32(leg_count),
                    bars,
                    books,
                    rows,
                    {exposures, table, trails}};
      RunStats tally = tallies[run];
      if (first_row == 0) tally.period_start = in.limits->cash;
      scan_account<decltype(set)::value>(in, first_row, end_row, legs + run * leg_count,
                                         accounts[run], tally);
      tallies[run] = tally;
    });
  });
}
