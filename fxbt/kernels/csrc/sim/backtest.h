// A scan that records everything.
#pragma once
#include "scan.h"

// An entry for each row.
struct Marks {
  i64* position_lots;
  f64* net_pnl;  // the leg's
  f64* equity;   // the account's
};

struct Intervention {
  i64 time_ns, leg, cause, asked_lots, allowed_lots;
};

struct Counts {
  i64 rows;  // fewer than were given only after a fault
  i64 fills, interventions;
};

// A row gives at most two fills, or one more than a book has levels, two more on a roll, and five
// notes.
struct Recorder {
  Marks marks;
  Action* chosen;
  Fill* fills;
  i32* fill_legs;
  Intervention* interventions;
  Counts counts;
  i32 leg;

  static constexpr bool SHARES_ROWS = false;

  FXBT_FN void on(i32 own) { leg = own; }
  FXBT_FN void fill(const Fill& made) {
    fill_legs[counts.fills] = leg;
    fills[counts.fills++] = made;
  }
  FXBT_FN void intervene(i64 time_ns, i64 cause, i64 asked_lots, i64 allowed_lots) {
    interventions[counts.interventions++] =
        Intervention{time_ns, leg, cause, asked_lots, allowed_lots};
  }
  FXBT_FN void capped(const Bar& bar, i64 wanted_lots, i64 reached_lots) {
    intervene(bar.open_ns, VOLUME_CAP, wanted_lots, reached_lots);
  }
  FXBT_FN void outran(const Bar& bar, i64 wanted_lots, i64 reached_lots) {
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
