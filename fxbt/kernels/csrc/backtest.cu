#include "backtest.h"

// Each bar depends on the one before, so one thread walks the path.
extern "C" __global__ void backtest_rows(const Terms* terms, const Limits* limits,
                                         const Plan* plans, i64 leg_count, const Bar* bars,
                                         const Book* books, i64 book_count, const Row* rows,
                                         const f64* exposures, const Action* table,
                                         const Trail* trails, i64 row_count, Leg* legs,
                                         Account* account, Mark* marks, Action* chosen, Fill* fills,
                                         i32* fill_legs, Note* notes, Counts* counts) {
  if (thread_index() != 0) return;
  const Scan in{terms, limits,
                plans, i32(leg_count),
                bars,  book_count ? books : nullptr,
                rows,  {exposures, table, trails}};
  *counts = record_scan(in, row_count, legs, *account,
                        Recorder{marks, chosen, fills, fill_legs, notes, {}, 0});
}
