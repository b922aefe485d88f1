// Estimates how much risk a set of weighted bets has together, in time and memory that grow only
// with their number. It follows their combined return, which reflects every correlation among them,
// and expresses that as one average correlation. docs/guides/universes.md has the formulas.
#pragma once
#include "common.h"

// The estimate starts from this correlation, which counts as much as this many days of evidence.
constexpr f64 PRIOR_CORRELATION = 0.5, PRIOR_DAYS = 10.0;
// However small the exposures have been, full ones may take at most this many times the risk.
constexpr f64 MAX_GEARING = 3.0;
constexpr f64 YEAR_NS = 365.25 * 86400e9;
// An hour short, for the day on which the clocks go forward.
constexpr i64 LEAST_DAY_NS = 23 * 3600 * 1'000'000'000LL;

// The variances that bets of unit volatility would have: with no correlation, with a correlation of
// 1, and with none at full exposure.
struct Variances {
  f64 independent, joint, full;
};

// A set of bets: the instruments of a group, or the groups of an account. All zeros is the start.
struct Basket {
  // Of the bets that can be traded now. `exposure` is the weighted sum of their sizes.
  f64 weight, square_weight, exposure, square_exposure;
  // Since the day began: the return, in yearly volatilities, and sums over the closes with a bet.
  i64 day_start_ns;
  f64 day_return, day_closes;
  Variances day;
  // Averages over the days with a bet.
  f64 days, square_return, years;
  Variances usual;
  f64 volatility;  // of the whole, if each bet at full exposure had a volatility of 1
};

FXBT_FN void clear_bets(Basket& basket) {
  basket.weight = basket.square_weight = basket.exposure = basket.square_exposure = 0.0;
}

FXBT_FN void add_bet(Basket& basket, f64 weight, f64 exposure) {
  basket.weight += weight;
  basket.square_weight += weight * weight;
  basket.exposure += weight * magnitude(exposure);
  basket.square_exposure += weight * weight * exposure * exposure;
}

// Ends a close, after `add_bet` for each bet, and updates `volatility`. `day_weight` is that of the
// latest day in the exponential averages.
FXBT_FN void estimate(Basket& basket, i64 close_ns, f64 day_weight) {
  const f64 scale = basket.weight > 0.0 ? 1.0 / (basket.weight * basket.weight) : 0.0;
  const f64 full = basket.square_weight * scale;
  if (basket.exposure > 0.0) {
    ++basket.day_closes;
    basket.day.independent += basket.square_exposure * scale;
    basket.day.joint += basket.exposure * basket.exposure * scale;
    basket.day.full += full;
  }
  Variances& usual = basket.usual;
  if (basket.day_start_ns == 0 || close_ns - basket.day_start_ns >= LEAST_DAY_NS) {
    if (basket.day_start_ns != 0 && basket.day_closes > 0.0) {
      const f64 weight = larger(day_weight, 1.0 / ++basket.days);
      auto follow = [&](f64& mean, f64 value) { mean += weight * (value - mean); };
      follow(basket.square_return, basket.day_return * basket.day_return);
      follow(basket.years, f64(close_ns - basket.day_start_ns) / YEAR_NS);
      follow(usual.independent, basket.day.independent / basket.day_closes);
      follow(usual.joint, basket.day.joint / basket.day_closes);
      follow(usual.full, basket.day.full / basket.day_closes);
    }
    basket.day_start_ns = close_ns;
    basket.day_return = basket.day_closes = 0.0;
    basket.day = Variances{};
  }
  f64 correlation = PRIOR_CORRELATION, gearing = 1.0;
  if (basket.days > 0.0) {
    const f64 span = usual.joint - usual.independent;
    const f64 prior = usual.independent + PRIOR_CORRELATION * span;
    const f64 evidence = basket.days / (basket.days + PRIOR_DAYS);
    // A hedge may fail, so no correlation counts as less than 0.
    const f64 variance =
        larger(prior + evidence * (basket.square_return / basket.years - prior), usual.independent);
    if (span > 1e-9 * usual.joint)
      correlation = smaller((variance - usual.independent) / span, 1.0);
    gearing = larger(variance / (usual.full + correlation * (1.0 - usual.full)),
                     1.0 / (MAX_GEARING * MAX_GEARING));
  }
  // The weights are today's, so that a market which joins or leaves counts at once.
  basket.volatility = sqrt(gearing * (full + correlation * (1.0 - full)));
}
