// The records of parallel_scan.cu.
#pragma once
#include "backtest.h"

struct Segmentation {
  i64 rows, levels;
  i64 segment_rows, segments;
  i64 group_segments, groups;
};

constexpr i32 TOTALS = 7;

// What walking some rows comes to.
struct SegmentResult {
  i64 level;  // held at the end
  i64 fault, fills;
  i64 totals[TOTALS];
};

// Where a recorded stretch ended.
struct SegmentEnd {
  Leg leg;
  i64 first_fill, end_fill;
};
