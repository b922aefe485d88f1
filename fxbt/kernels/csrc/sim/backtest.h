// The sink of a backtest's scan, which records every fill, intervention and decision.
#pragma once
#include "scan.h"

// The state after each close. Each array has an entry for each row.
struct Marks {
  i64* position_lots;
  f64* net_pnl;  // the leg's
  f64* equity;   // the account's
};

// A time when a risk rule or a lack of liquidity changed the position that was asked for.
struct Intervention {
  i64 time_ns, leg, cause, asked_lots, allowed_lots;
};

// How many records of each kind a scan wrote.
struct Counts {
  i64 rows;  // fewer than were given only after a fault
  i64 fills, interventions;
};

// Writes to arrays that the caller has sized for the worst case. A row gives at most two fills, or
// one more than a book has levels, two more on a roll, and five interventions. A market
// that ends gives one more of each.
struct Recorder {
  Marks marks;
  Action* chosen;
  Fill* fills;
  i32* fill_legs;
  Intervention* interventions;
  Counts counts;
  i32 leg;

  static constexpr bool SHARES_ROWS = false;

  FXBT_FN void select_leg(i32 own) { leg = own; }
  FXBT_FN void fill(const Fill& made) {
    fill_legs[counts.fills] = leg;
    fills[counts.fills++] = made;
  }
  FXBT_FN void intervene(i64 time_ns, i64 cause, i64 asked_lots, i64 allowed_lots) {
    interventions[counts.interventions++] =
        Intervention{time_ns, leg, cause, asked_lots, allowed_lots};
  }
  FXBT_FN void volume_capped(const Bar& bar, i64 wanted_lots, i64 reached_lots) {
    intervene(bar.open_ns, VOLUME_CAP, wanted_lots, reached_lots);
  }
  FXBT_FN void book_exhausted(const Bar& bar, i64 wanted_lots, i64 reached_lots) {
    intervene(bar.open_ns, BOOK_DEPTH_CAP, wanted_lots, reached_lots);
  }
  FXBT_FN void decided(i64 row, const Leg& own, Action action, f64 equity) {
    marks.position_lots[row] = own.ledger.position_lots;
    marks.net_pnl[row] = own.net_pnl;
    marks.equity[row] = equity;
    chosen[row] = action;
  }
  FXBT_FN void settled(const Row&, const Leg*, i32, f64) {}
};
