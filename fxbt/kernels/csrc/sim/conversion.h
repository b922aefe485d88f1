// Turns a ledger's money into the account's. Each bar converts at the rate known at its close, and
// is never revalued. Inverse contracts, whose profit is not linear in ticks, are valued here too.
#pragma once
#include "step.h"

// One leg's totals in the account's currency. All zeros is the start.
struct Converted {
  f64 rate;  // of the last bar; 0 until the currency has one
  f64 net_pnl, own_net_pnl;
  f64 spread_cost, slippage_cost, fees, funding, traded_notional;
  f64 trip_pnl;  // of the open round trip
};

// What one lot gains as the price moves, in the ledger's currency.
FXBT_FN f64 gain_per_lot(const Terms& terms, i64 from_halfticks, i64 to_halfticks) {
  const f64 linear = f64(to_halfticks - from_halfticks) * terms.money_per_halftick;
  if (terms.inverse_scale == 0.0) return linear;
  return linear * terms.inverse_scale / (f64(from_halfticks) * f64(to_halfticks));
}

// A sink that follows one bar of a ledger. It passes each fill on with its money converted.
template <class Sink> struct Converter {
  const Terms& terms;
  const Ledger before;
  Converted& totals;
  Sink& sink;
  i64 position_lots, mark_halfticks;
  f64 slope;

  FXBT_FN Converter(const Terms& terms, const Ledger& ledger, Converted& totals, Sink& sink)
      : terms(terms),
        before(ledger),
        totals(totals),
        sink(sink),
        position_lots(ledger.position_lots),
        mark_halfticks(2 * ledger.mark_ticks),
        slope(1.0) {}

  FXBT_FN f64 earn(f64 own) {
    totals.own_net_pnl += own;
    totals.net_pnl += totals.rate * own;
    return totals.rate * own;
  }

  FXBT_FN void mark(i64 price_halfticks) {
    if (position_lots != 0)
      totals.trip_pnl +=
          earn(f64(position_lots) * gain_per_lot(terms, mark_halfticks, price_halfticks));
    mark_halfticks = price_halfticks;
  }

  FXBT_FN void fill(Fill made) {
    mark(made.price_halfticks);
    slope = slope_at(terms, made.price_halfticks);
    const f64 lots = f64(magnitude(made.lots));
    const f64 notional = lots * f64(magnitude(made.price_halfticks)) * slope;
    made.fee = -earn(-(lots * terms.fee_per_lot[made.liquidity] +
                       notional * terms.fee_per_notional[made.liquidity]));
    totals.fees += made.fee;
    totals.traded_notional += totals.rate * notional * terms.money_per_halftick;
    totals.trip_pnl -= made.fee;
    if (made.ends_trip) {
      // A reversal's fee is shared between the trip that it ends and the one that it begins.
      const f64 opening_fee = made.fee * f64(magnitude(position_lots + made.lots)) / lots;
      made.trip_pnl = totals.trip_pnl + opening_fee;
      totals.trip_pnl = -opening_fee;
    }
    position_lots += made.lots;
    sink.fill(made);
  }

  FXBT_FN void volume_capped(const Bar& bar, i64 wanted_lots, i64 reached_lots) {
    sink.volume_capped(bar, wanted_lots, reached_lots);
  }
  FXBT_FN void book_exhausted(const Bar& bar, i64 wanted_lots, i64 reached_lots) {
    sink.book_exhausted(bar, wanted_lots, reached_lots);
  }

  // Marks the position at the ledger's close, and converts the costs that no fill shows.
  FXBT_FN void finish(const Ledger& after) {
    mark(2 * after.mark_ticks);
    const f64 money = totals.rate * terms.money_per_halftick * slope;
    const f64 roll_lots = after.hidden_roll_lots - before.hidden_roll_lots;
    const f64 roll_spread = roll_lots * f64(terms.half_spread_halfticks) * money;
    const f64 roll_slippage = roll_lots * f64(terms.slippage_halfticks) * money;
    const f64 rolls = totals.rate * (after.hidden_rolls_paid - before.hidden_rolls_paid);
    totals.spread_cost +=
        f64(after.spread_paid_halfticks - before.spread_paid_halfticks) * money + roll_spread;
    totals.slippage_cost +=
        f64(after.slippage_paid_halfticks - before.slippage_paid_halfticks) * money + roll_slippage;
    if (terms.fee_per_lot[TAKER] != 0.0 || terms.fee_per_notional[TAKER] != 0.0)
      totals.fees += rolls - roll_spread - roll_slippage;
    totals.funding += -earn(before.funding_paid - after.funding_paid) - rolls;
  }
};
