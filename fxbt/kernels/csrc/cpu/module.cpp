// Python bindings for the CPU twins, and the record layouts and constants that Python shares.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstddef>
#include <type_traits>

#include "market_features.h"
#include "trails.h"
#include "twins.h"

namespace nb = nanobind;

namespace {

// How Python passes a kernel parameter: a number as itself, a pointer as a contiguous array, and
// a pointer to records as bytes shaped [count, sizeof].
template <class T> struct Argument {
  using Passed = T;
  static T unwrap(T value) { return value; }
};

// Taken as a double, since without conversion 0.2 is not accepted as a float.
template <> struct Argument<f32> {
  using Passed = f64;
  static f32 unwrap(f64 value) { return f32(value); }
};

template <class T> struct Argument<T*> {
  using Byte = std::conditional_t<std::is_const_v<T>, const u8, u8>;
  using Passed = std::conditional_t<
      std::is_class_v<T>,
      nb::ndarray<Byte, nb::shape<-1, sizeof(T)>, nb::c_contig, nb::device::cpu>,
      nb::ndarray<std::conditional_t<std::is_class_v<T>, u8, T>, nb::c_contig, nb::device::cpu>>;
  static T* unwrap(const Passed& array) { return reinterpret_cast<T*>(array.data()); }
};

// A converted array would be a copy, and what the kernel wrote to it would be lost.
template <class> auto unconverted() { return nb::arg().noconvert(); }

template <class... Parameters>
void bind(nb::module_& module, const char* name, void (*kernel)(Parameters...)) {
  module.def(
      name,
      [kernel](typename Argument<Parameters>::Passed... arguments) {
        nb::gil_scoped_release release;
        kernel(Argument<Parameters>::unwrap(arguments)...);
      },
      unconverted<Parameters>()...);
}

template <class T> nb::tuple field(const char* name, size_t offset) {
  using Element = std::remove_extent_t<T>;
  const char kind = std::is_floating_point_v<Element> ? 'f' : std::is_signed_v<Element> ? 'i' : 'u';
  const char code[] = {kind, char('0' + sizeof(Element)), 0};
  return nb::make_tuple(name, nb::str(code), std::extent_v<T>, offset);
}

}  // namespace

#define KERNEL(name) bind(module, #name, name)
#define CONSTANT(name) module.attr(#name) = name
#define FIELD(name) field<decltype(Record::name)>(#name, offsetof(Record, name))
#define LAYOUT(Type, ...)                                                         \
  {                                                                               \
    using Record = Type;                                                          \
    layouts[#Type] = nb::make_tuple(sizeof(Record), nb::make_tuple(__VA_ARGS__)); \
  }

NB_MODULE(_cpu, module) {
  KERNEL(backtest_rows);
  KERNEL(build_trails);
  KERNEL(counterfactual_targets);
  KERNEL(draw_noise);
  KERNEL(draw_slots);
  KERNEL(forward);
  KERNEL(forward_portable);
  KERNEL(market_features);
  KERNEL(scan_groups);
  KERNEL(scan_tiles);
  KERNEL(select_actions);
  KERNEL(sweep_rows);
  KERNEL(update_priorities);
  KERNEL(weigh_draws);
  module.def("uses_avx2", uses_avx2);

  CONSTANT(GROUP_TILES);
  CONSTANT(INPUT_LIMIT);
  CONSTANT(NORM_EPSILON);
  CONSTANT(PRIORITY_ONE);
  CONSTANT(TILE_ROWS);
  CONSTANT(TILE_SLOTS);
  nb::list feature_names;
  for (const char* name : FEATURE_NAMES) feature_names.append(name);
  module.attr("FEATURE_NAMES") = feature_names;

  // Only the fields that Python reads or writes are listed.
  nb::dict layouts;
  LAYOUT(Account, FIELD(net_pnl))
  LAYOUT(Action, FIELD(exposure), FIELD(order), FIELD(urgency), FIELD(held))
  LAYOUT(ActionSpace, FIELD(levels), FIELD(orders), FIELD(urgencies), FIELD(order_kinds),
         FIELD(offsets_ticks))
  LAYOUT(Bar, FIELD(open_ns), FIELD(close_ns), FIELD(open_ticks), FIELD(high_ticks),
         FIELD(low_ticks), FIELD(close_ticks), FIELD(volume), FIELD(adjust_ticks),
         FIELD(roll_open_ticks), FIELD(contract))
  LAYOUT(Counts, FIELD(rows), FIELD(fills), FIELD(notes))
  LAYOUT(FeatureState, FIELD(bars))
  LAYOUT(Fill, FIELD(open_ns), FIELD(contract), FIELD(lots), FIELD(price_halfticks), FIELD(fee),
         FIELD(liquidity), FIELD(reason), FIELD(ends_trip), FIELD(trip_pnl))
  LAYOUT(Leg, FIELD(ledger.position_lots), FIELD(ledger.traded_lots), FIELD(ledger.traded_notional),
         FIELD(ledger.spread_paid_halfticks), FIELD(ledger.slippage_paid_halfticks),
         FIELD(ledger.funding_paid), FIELD(ledger.ambiguous_bars), FIELD(ledger.fault),
         FIELD(net_pnl), FIELD(forced_cause))
  LAYOUT(Limits, FIELD(cash), FIELD(max_drawdown), FIELD(max_daily_loss), FIELD(max_var),
         FIELD(maintenance_share), FIELD(any_rule), FIELD(position_limit_lots), FIELD(flatten_ns),
         FIELD(margin_per_lot), FIELD(margin_per_notional), FIELD(bar_volatility_target),
         FIELD(kelly_fraction), FIELD(var_sigmas), FIELD(volatility_weight), FIELD(kelly_weight),
         FIELD(resize_band))
  LAYOUT(Mark, FIELD(position_lots), FIELD(net_pnl), FIELD(equity))
  LAYOUT(NetworkShape, FIELD(features), FIELD(width), FIELD(head_width), FIELD(levels),
         FIELD(actions), FIELD(atoms))
  LAYOUT(Note, FIELD(time_ns), FIELD(leg), FIELD(cause), FIELD(asked_lots), FIELD(allowed_lots))
  LAYOUT(Plan, FIELD(kind), FIELD(first_bar), FIELD(first_entry), FIELD(space.levels),
         FIELD(space.orders), FIELD(space.urgencies), FIELD(space.order_kinds),
         FIELD(space.offsets_ticks), FIELD(rule.kind), FIELD(rule.windows), FIELD(rule.levels))
  LAYOUT(Row, FIELD(slack_ns), FIELD(leg), FIELD(bar), FIELD(session), FIELD(ends_time),
         FIELD(ends_period))
  LAYOUT(Support, FIELD(atoms), FIELD(value_range), FIELD(discount))
  LAYOUT(Tally, FIELD(fills), FIELD(interventions), FIELD(trips), FIELD(winning_trips),
         FIELD(trip_gains), FIELD(trip_losses), FIELD(closes_in_market), FIELD(max_drawdown),
         FIELD(ruined), FIELD(periods), FIELD(mean), FIELD(m2), FIELD(m3), FIELD(m4),
         FIELD(downside))
  LAYOUT(Terms, FIELD(max_lots), FIELD(half_spread_halfticks), FIELD(slippage_halfticks),
         FIELD(max_price_halfticks), FIELD(stop_ticks), FIELD(target_ticks),
         FIELD(money_per_halftick), FIELD(fee_per_lot), FIELD(fee_per_notional),
         FIELD(funding_per_ns), FIELD(lots_per_volume))
  LAYOUT(Trail, FIELD(close_sum), FIELD(square_sum), FIELD(highs_below), FIELD(lows_above))
  module.attr("LAYOUTS") = layouts;
}
