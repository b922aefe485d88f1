// The simulator. Training, validation and backtests all advance a ledger through `step`.
// docs/simulator.md states these rules in words.
#pragma once
#include "bar.h"

enum OrderKind : i64 { MARKET, LIMIT, IOC };
enum Liquidity : i64 { MAKER, TAKER };
enum Reason : i64 { SIGNAL, ROLL };
enum Fault : i64 { NO_FAULT, OVERFLOWED, BAD_DECISION };

// Totals stop here. Terms::max_price_halfticks keeps what one bar can add far smaller, so a
// total is caught before it can wrap.
constexpr i64 MAX_TOTAL = 1LL << 62;

// The account, the instrument and the costs, in the ledger's units.
struct Terms {
  i64 max_lots;
  i64 half_spread_halfticks;
  i64 slippage_halfticks;
  i64 max_price_halfticks;
  f64 cash;
  f64 money_per_halftick;  // for one lot
  f64 fee_per_lot;
  f64 fee_per_notional;  // for one lot at a price of one half-tick
};

struct Order {
  i64 target_lots;
  i64 kind;
  i64 offset_ticks;
};

struct Fill {
  i64 open_ns;
  i64 contract;
  i64 lots;
  i64 price_halfticks;
  f64 fee;
  i64 liquidity;
  i64 reason;
};

// Everything carried from one bar to the next. All zeros is a new account.
struct Ledger {
  i64 position_lots;
  i64 profit_halfticks;  // before fees, marked at `mark_ticks`
  i64 traded_lots[2];    // by Liquidity
  i64 traded_notional[2];
  i64 mark_ticks;  // the last close
  i64 adjust_ticks;
  i64 contract;
  i64 fault;
};

FXBT_FN f64 fee(const Terms& terms, i64 lots, i64 notional) {
  return f64(lots) * terms.fee_per_lot + f64(notional) * terms.fee_per_notional;
}

// Money is derived from integer totals, never accumulated, so no rounding builds up.
FXBT_FN f64 net_profit(const Terms& terms, const Ledger& ledger) {
  return f64(ledger.profit_halfticks) * terms.money_per_halftick -
         (fee(terms, ledger.traded_lots[MAKER], ledger.traded_notional[MAKER]) +
          fee(terms, ledger.traded_lots[TAKER], ledger.traded_notional[TAKER]));
}

FXBT_FN bool price_fits(const Terms& terms, Ledger& ledger, i64 price_halfticks) {
  if (magnitude(price_halfticks) > terms.max_price_halfticks) ledger.fault = OVERFLOWED;
  return ledger.fault == NO_FAULT;
}

template <class OnFill>
FXBT_FN void trade(const Terms& terms, Ledger& ledger, const Bar& bar, i64 lots,
                   i64 price_halfticks, Liquidity liquidity, Reason reason, OnFill& on_fill) {
  if (!price_fits(terms, ledger, price_halfticks)) return;
  const i64 notional = magnitude(lots * price_halfticks);
  ledger.position_lots += lots;
  ledger.profit_halfticks += lots * (2 * ledger.mark_ticks - price_halfticks);
  ledger.traded_lots[liquidity] += magnitude(lots);
  ledger.traded_notional[liquidity] += notional;
  if (larger(ledger.traded_lots[liquidity], ledger.traded_notional[liquidity]) > MAX_TOTAL)
    ledger.fault = OVERFLOWED;
  on_fill(Fill{bar.open_ns, ledger.contract, lots, price_halfticks,
               fee(terms, magnitude(lots), notional), liquidity, reason});
}

FXBT_FN i64 market_price_halfticks(const Terms& terms, i64 open_ticks, i64 lots) {
  const i64 cost = terms.half_spread_halfticks + terms.slippage_halfticks;
  return 2 * open_ticks + (lots > 0 ? cost : -cost);
}

template <class OnFill>
FXBT_FN void roll(const Terms& terms, Ledger& ledger, const Bar& bar, OnFill& on_fill) {
  const i64 lots = ledger.position_lots;
  if (lots != 0)
    trade(terms, ledger, bar, -lots, market_price_halfticks(terms, bar.roll_open_ticks, -lots),
          TAKER, ROLL, on_fill);
  // Restate the last close in the new contract, because a waiting order is priced from it.
  ledger.mark_ticks += ledger.adjust_ticks - bar.adjust_ticks;
  ledger.contract = bar.contract;
  if (price_fits(terms, ledger, 2 * ledger.mark_ticks) && lots != 0)
    trade(terms, ledger, bar, lots, market_price_halfticks(terms, bar.open_ticks, lots), TAKER,
          ROLL, on_fill);
}

template <class OnFill>
FXBT_FN void execute(const Terms& terms, Ledger& ledger, const Order& order, const Bar& bar,
                     OnFill& on_fill) {
  const i64 lots = order.target_lots - ledger.position_lots;
  if (lots == 0) return;
  // Multiplying prices by `side` mirrors a sale into a purchase: lower is better from here on.
  const i64 side = lots > 0 ? 1 : -1;
  const i64 market = side * market_price_halfticks(terms, bar.open_ticks, lots);
  const i64 close = side * 2 * ledger.mark_ticks;
  if (order.kind == LIMIT) {
    const i64 limit = close - 2 * order.offset_ticks;
    // A touch is not enough, as others are ahead in the queue, and the far side of the spread
    // must reach the limit too.
    const i64 through = limit - larger(terms.half_spread_halfticks, 1LL);
    if (side * 2 * bar.open_ticks <= through)
      trade(terms, ledger, bar, lots, side * smaller(market, limit), TAKER, SIGNAL, on_fill);
    else if (side * 2 * (lots > 0 ? bar.low_ticks : bar.high_ticks) <= through)
      trade(terms, ledger, bar, lots, side * limit, MAKER, SIGNAL, on_fill);
  } else if (order.kind == MARKET ||
             market <= close + terms.half_spread_halfticks + 2 * order.offset_ticks) {
    trade(terms, ledger, bar, lots, side * market, TAKER, SIGNAL, on_fill);
  }
}

// Runs the order decided at the last close through `bar`, then marks the position at its close.
template <class OnFill>
FXBT_FN void step(const Terms& terms, Ledger& ledger, const Order& order, const Bar& bar,
                  OnFill& on_fill) {
  if (bar.contract != ledger.contract) roll(terms, ledger, bar, on_fill);
  execute(terms, ledger, order, bar, on_fill);
  if (!price_fits(terms, ledger, 2 * bar.close_ticks)) return;
  ledger.profit_halfticks += ledger.position_lots * 2 * (bar.close_ticks - ledger.mark_ticks);
  if (magnitude(ledger.profit_halfticks) > MAX_TOTAL) ledger.fault = OVERFLOWED;
  ledger.mark_ticks = bar.close_ticks;
  ledger.adjust_ticks = bar.adjust_ticks;
}

// An account that holds `position_lots` at the close of `bar` and has earned nothing yet.
FXBT_FN Ledger ledger_at_close(const Bar& bar, i64 position_lots) {
  return Ledger{position_lots,    0,           {0, 0}, {0, 0}, bar.close_ticks, bar.adjust_ticks,
                bar.contract, NO_FAULT};
}
