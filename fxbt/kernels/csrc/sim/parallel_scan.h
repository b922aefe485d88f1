// The records of parallel_scan.cu.
#pragma once
#include "backtest.h"

// How rows are cut into segments, and segments into groups.
struct Segmentation {
  i64 rows, levels;
  i64 segment_rows, segments;
  i64 group_segments, groups;
};

constexpr i32 TOTALS = 7;

// The result of simulating some rows from one level. `each_total` gives the order of the totals.
struct SegmentResult {
  i64 level;  // held at the end
  i64 fault, fills;
  i64 totals[TOTALS];
};

// The leg at the end of a recorded segment, and the range of that segment's fills.
struct SegmentEnd {
  Leg leg;
  i64 first_fill, end_fill;
};
