// Decides when a tick, volume, dollar or imbalance bar is full.
#pragma once
#include "common.h"

enum BarKind : i64 { TIME_BARS, TICK_BARS, VOLUME_BARS, DOLLAR_BARS, IMBALANCE_BARS };

// Imbalance bars (Lopez de Prado 2018) close when buys less sales reach the expected length times
// the expected imbalance. Left alone the two feed each other, and bars shrink to one trade or
// never end. So the threshold stays between sqrt(size), which balanced flow reaches in `size`
// trades, and `size`, which one-sided flow does.
constexpr f64 IMBALANCE_WEIGHT = 2.0 / 21, LONGEST_IMBALANCE_BAR = 10.0;

class BarClock {
 public:
  BarClock(i64 kind, f64 size) : kind_(kind), size_(size), mean_count_(size) {}

  // Returns whether this trade or quote fills the bar.
  bool add(i32 side, f64 price, f64 size) {
    count_ += 1.0;
    total_ += kind_ == TICK_BARS     ? 1.0
              : kind_ == VOLUME_BARS ? size
              : kind_ == DOLLAR_BARS ? magnitude(price) * size
                                     : f64(side);
    if (kind_ != IMBALANCE_BARS) {
      // Ten sizes of 0.1 add up to just under 1.
      if (total_ < size_ * (1.0 - 1e-12)) return false;
    } else {
      const f64 threshold = clamped(mean_count_ * magnitude(mean_side_), sqrt(size_), size_);
      if (magnitude(total_) < threshold && count_ < LONGEST_IMBALANCE_BAR * size_) return false;
      mean_count_ += IMBALANCE_WEIGHT * (count_ - mean_count_);
      mean_side_ += IMBALANCE_WEIGHT * (total_ / count_ - mean_side_);
    }
    count_ = total_ = 0.0;
    return true;
  }

 private:
  i64 kind_;
  f64 size_, mean_count_, mean_side_ = 0.0, count_ = 0.0, total_ = 0.0;
};
