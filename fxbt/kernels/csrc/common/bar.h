// One bar of the contract being traded. Prices are that contract's own, in ticks.
#pragma once
#include "common.h"

struct Bar {
  i64 open_ns, close_ns;
  i64 open_ticks, high_ticks, low_ticks, close_ticks;
  f64 volume;
  i64 adjust_ticks;     // add to a price to get the series that is continuous across rolls
  i64 roll_open_ticks;  // where `contract` changes: the old contract's next open
  i64 contract;         // index into the market's list of contract names
};
