// Python bindings for working orders.
#include "binding.h"
#include "order_scan.h"

// Turns a user's prices and quantities into ticks and lots. It is here since every order needs it.
struct Grid {
  // A value this near a whole number of ticks or lots is that number.
  static constexpr f64 ROUNDING = 1e-6;

  f64 ticks_per_price, lots_per_unit;

  // Rounds up for a `heading` of 1, and down for -1. None gives NO_PRICE.
  i64 ticks(const char* name, nb::handle price, i64 heading) const {
    if (price.is_none()) return NO_PRICE;
    const f64 ticks = f64(heading) * number(price) * ticks_per_price;
    if (!(magnitude(ticks) < 0x1p50))
      refuse(nb::str("{} must be a price, not {}").format(name, price));
    return heading * i64(ceil(ticks - ROUNDING));
  }

  // Rounds down.
  i64 lots(nb::handle quantity) const {
    const f64 lots = number(quantity) * lots_per_unit;
    if (!(lots >= 0.0 && lots < 0x1p60))
      refuse(nb::str("a quantity is a number of units from 0 up, not {}").format(quantity));
    return i64(lots + ROUNDING);
  }

  // Returns an order's lots, and its bytes. `mark_ticks` is the last close.
  nb::tuple order(i64 id, i64 group, i64 side, nb::handle quantity, nb::handle limit,
                  nb::handle stop, nb::handle stop_loss, nb::handle take_profit, i64 trail_ticks,
                  i64 good, i64 mark_ticks) const {
    WorkingOrder made{};
    made.id = id, made.group = group, made.lots = side * lots(quantity), made.good = good;
    made.limit_ticks = ticks("limit", limit, -side);
    made.stop_ticks = ticks("stop", stop, side);
    made.loss_ticks = ticks("stop_loss", stop_loss, -side);
    made.profit_ticks = ticks("take_profit", take_profit, side);
    made.trail_ticks = trail_ticks, made.trailing_ticks = NO_PRICE;
    made.queue_size = made.profit_queue_size = UNKNOWN_QUEUE;
    // A stop-limit has two prices, and its bracket may be set by either.
    const i64 first = !limit.is_none() ? made.limit_ticks
                      : stop.is_none() ? mark_ticks
                                       : made.stop_ticks;
    const i64 second = stop.is_none() ? first : made.stop_ticks;
    // A leg on the wrong side of its entry is most often a distance, given as a price.
    auto check = [&](const char* name, nb::handle price, i64 leg_ticks, i64 heading) {
      if (price.is_none()) return;
      if (heading * (leg_ticks - first) < 0 && heading * (leg_ticks - second) < 0)
        refuse(
            nb::str("{} is {}, on the wrong side of a {} at {:.12g}; it is a price, and not a "
                    "distance")
                .format(name, price, side > 0 ? "purchase" : "sale", f64(first) / ticks_per_price));
    };
    check("stop_loss", stop_loss, made.loss_ticks, -side);
    check("take_profit", take_profit, made.profit_ticks, side);
    return nb::make_tuple(made.lots, nb::bytes(&made, sizeof made));
  }

 private:
  static f64 number(nb::handle value) {
    const f64 found = PyFloat_AsDouble(value.ptr());
    if (found == -1.0 && PyErr_Occurred()) throw nb::python_error();
    return found;
  }

  [[noreturn]] static void refuse(const nb::str& text) { throw nb::value_error(text.c_str()); }
};

// The exits of the settings as they stand at a close, so that they can rest at a broker. The prices
// are for the position held, and the distances for one that is decided now. NO_PRICE is none.
struct Standing {
  i64 stop_ticks, target_ticks, stop_distance_ticks, target_distance_ticks;
  f64 slope;
};

static void read_standing(const Terms* terms, const Leg* leg, Standing* standing) {
  const i64 side = sign(leg->ledger.position_lots);
  Ledger entered{};  // a purchase at a price of zero
  entered.entry_volatility_ticks = volatility_ticks(*leg);
  const ExitLevels held = exit_levels(*terms, leg->ledger, side);
  const ExitLevels next = exit_levels(*terms, entered, 1);
  *standing = Standing{side != 0 && held.has_stop ? side * held.stop_ticks : NO_PRICE,
                       side != 0 && held.has_target ? side * held.target_ticks : NO_PRICE,
                       next.has_stop ? -next.stop_ticks : NO_PRICE,
                       next.has_target ? next.target_ticks : NO_PRICE,
                       slope_at(*terms, 2 * leg->ledger.mark_ticks)};
}

void bind_orders(nb::module_& module, nb::dict& layouts) {
  nb::class_<Grid>(module, "Grid")
      .def(nb::init<f64, f64>())
      .def("ticks", &Grid::ticks, nb::arg(), nb::arg().none(), nb::arg())
      .def("lots", &Grid::lots)
      .def("order", &Grid::order, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
           nb::arg().none(), nb::arg().none(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg());
  REPEATABLE_KERNEL(backtest_close);
  REPEATABLE_KERNEL(read_standing);
  CONSTANT(MAX_WORKING_ORDERS);
  CONSTANT(NO_PRICE);
  LAYOUT(OrderFacts, FIELD(day), FIELD(queue_traded))
  LAYOUT(OrderList, FIELD(count), FIELD(bar_goes_on), FIELD(size.lots), FIELD(halt_cause))
  LAYOUT(Standing, FIELD(stop_ticks), FIELD(target_ticks), FIELD(stop_distance_ticks),
         FIELD(target_distance_ticks), FIELD(slope))
  LAYOUT(WorkingOrder, FIELD(id), FIELD(group), FIELD(lots), FIELD(closes), FIELD(limit_ticks),
         FIELD(stop_ticks), FIELD(good), FIELD(bars), FIELD(day), FIELD(loss_ticks),
         FIELD(profit_ticks), FIELD(trail_ticks), FIELD(covered_lots), FIELD(trailing_ticks),
         FIELD(is_leaving), FIELD(queue_size), FIELD(profit_queue_size))
}
