// One action's distribution over the atoms, held in the registers of a row's lanes.
#pragma once
#include "simd.h"

// There are at most 255 atoms, so on CUDA no lane has a second pack.
#ifdef __CUDACC__
constexpr i32 OWN_PACKS = 1;
template <class Body> FXBT_FN void each_own(Lanes lanes, i32 span, Body body) {
  if (lanes.first * PACK < span) body(0, lanes.first * PACK);
}
#else
constexpr i32 OWN_PACKS = 32;
template <class Body> FXBT_FN void each_own(Lanes, i32 span, Body body) {
  for (i32 own = 0; own * PACK < span; ++own) body(own, own * PACK);
}
#endif

// Atoms that only pad the row have a bias so low that they get no mass.
struct Softmax {
  Pack logits[OWN_PACKS];
  Pack weights[OWN_PACKS];  // e to the logits less their peak
  f32 peak, mass, mean;

  template <class T>
  FXBT_FN Softmax(Lanes lanes, i32 span, const T* products, const f32* bias, const f32* support) {
    Pack peaks = all(Larger::NONE), masses{}, moments{};
    each_own(lanes, span, [&](i32 own, i32 at) {
      logits[own] = load(products + at) + load(bias + at);
      peaks = at_least(logits[own], peaks);
    });
    peak = lanes.reduce(folded(peaks, Larger{}), Larger{});
    each_own(lanes, span, [&](i32 own, i32 at) {
      weights[own] = exp_of(logits[own] - peak);
      masses = masses + weights[own];
      moments = moments + weights[own] * load(support + at);
    });
    mass = total(lanes, masses);
    mean = total(lanes, moments) / mass;
  }
};
