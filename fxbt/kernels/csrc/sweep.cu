#include "sweep.h"

// One thread for each run. A warp's threads read the same bar, so it is loaded once for all.
extern "C" __global__ void sweep_rows(const Terms* terms, const Limits* limits, const Plan* plans,
                                      i64 leg_count, const Bar* bars, const Row* rows,
                                      const f64* exposures, const Action* table,
                                      const Trail* trails, i64 first_row, i64 end_row, i64 runs,
                                      i64 setting_count, i64 workers, Leg* legs, Account* accounts,
                                      Tally* tallies) {
  const Scan in{terms, limits,  plans, i32(leg_count),
                bars,  nullptr, rows,  {exposures, table, trails}};
  const i64 run = thread_index();
  if (run < runs)
    sweep_run<false>(in, run, setting_count, first_row, end_row, legs, accounts, tallies);
}

// Its own kernel, so that walking a book costs a sweep of bars no registers.
extern "C" __global__ void sweep_book_rows(const Terms* terms, const Limits* limits,
                                           const Plan* plans, i64 leg_count, const Bar* bars,
                                           const Book* books, const Row* rows, const f64* exposures,
                                           const Action* table, const Trail* trails, i64 first_row,
                                           i64 end_row, i64 runs, i64 setting_count, i64 workers,
                                           Leg* legs, Account* accounts, Tally* tallies) {
  const Scan in{terms, limits, plans, i32(leg_count),
                bars,  books,  rows,  {exposures, table, trails}};
  const i64 run = thread_index();
  if (run < runs)
    sweep_run<true>(in, run, setting_count, first_row, end_row, legs, accounts, tallies);
}
