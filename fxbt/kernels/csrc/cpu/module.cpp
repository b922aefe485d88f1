// Python bindings for the CPU twins, and the record layouts and constants that Python shares.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstddef>
#include <type_traits>

#include "market_features.h"
#include "twins.h"

namespace nb = nanobind;

namespace {

// How Python passes a kernel parameter: a number as itself, a pointer as a contiguous array, and
// a pointer to records as bytes shaped [count, sizeof].
template <class T> struct Argument {
  using Passed = T;
  static T unwrap(T value) { return value; }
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
  const char* code = std::is_same_v<Element, f64> ? "f8" : std::is_same_v<Element, u8> ? "u1" : "i8";
  return nb::make_tuple(name, code, std::extent_v<T>, offset);
}

}  // namespace

#define KERNEL(name) bind(module, #name, name)
#define CONSTANT(name) module.attr(#name) = name
#define FIELD(name) field<decltype(Record::name)>(#name, offsetof(Record, name))
#define LAYOUT(Type, ...)                                                       \
  {                                                                             \
    using Record = Type;                                                        \
    layouts[#Type] = nb::make_tuple(sizeof(Record), nb::make_tuple(__VA_ARGS__)); \
  }

NB_MODULE(_cpu, module) {
  KERNEL(counterfactual_targets);
  KERNEL(draw_noise);
  KERNEL(draw_slots);
  KERNEL(forward);
  KERNEL(forward_portable);
  KERNEL(market_features);
  KERNEL(scan_groups);
  KERNEL(scan_tiles);
  KERNEL(select_actions);
  KERNEL(update_priorities);
  KERNEL(walk_table);
  KERNEL(walk_targets);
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
  LAYOUT(Action, FIELD(exposure), FIELD(order), FIELD(urgency), FIELD(held))
  LAYOUT(ActionSpace, FIELD(levels), FIELD(orders), FIELD(urgencies), FIELD(order_kinds),
         FIELD(offsets_ticks))
  LAYOUT(Bar, FIELD(open_ns), FIELD(close_ns), FIELD(open_ticks), FIELD(high_ticks),
         FIELD(low_ticks), FIELD(close_ticks), FIELD(volume), FIELD(adjust_ticks),
         FIELD(roll_open_ticks), FIELD(contract))
  LAYOUT(FeatureState, FIELD(bars))
  LAYOUT(Fill, FIELD(open_ns), FIELD(contract), FIELD(lots), FIELD(price_halfticks), FIELD(fee),
         FIELD(liquidity), FIELD(reason))
  LAYOUT(Mark, FIELD(position_lots), FIELD(equity))
  LAYOUT(NetworkShape, FIELD(features), FIELD(width), FIELD(head_width), FIELD(levels),
         FIELD(actions), FIELD(atoms))
  LAYOUT(Support, FIELD(atoms), FIELD(value_range), FIELD(discount))
  LAYOUT(Terms, FIELD(max_lots), FIELD(half_spread_halfticks), FIELD(slippage_halfticks),
         FIELD(max_price_halfticks), FIELD(cash), FIELD(money_per_halftick), FIELD(fee_per_lot),
         FIELD(fee_per_notional))
  LAYOUT(Walk, FIELD(ledger.fault), FIELD(chunk_bars), FIELD(chunk_fills))
  module.attr("LAYOUTS") = layouts;
}
