// The `native` runtime's forward pass on CUDA. A thread keeps all the sums of a few bars in
// registers, so the softmax needs no exchange and each weight that is read feeds several products.
// Activations are [quad][bar], where a quad is four adjacent units. Shared memory holds a fixed
// span of weights, however wide a layer.
#include "forward.h"

// forward.py sets these for each network. The values here only let the file compile alone.
#ifndef ATOMS
#define ATOMS 51
#define HEAD_BARS 4
#endif

constexpr i32 STAGED_QUADS = 1792;  // 28 KB, so two blocks fit a card with 64 KB

FXBT_FN f32 part(const float4& quad, i32 i) {
  return i == 0 ? quad.x : i == 1 ? quad.y : i == 2 ? quad.z : quad.w;
}
FXBT_FN const float4* quads(const f32* values) { return reinterpret_cast<const float4*>(values); }
FXBT_FN float4* quads(f32* values) { return reinterpret_cast<float4*>(values); }

// Adds inputs times `panel` [4 * depth][COLUMNS, padded to quads] to `sums`, for the bars `own`.
// With a `bias`, the inputs get that and a ReLU first.
template <i32 BARS, i32 COLUMNS, bool BIASED>
FXBT_FN void accumulate(const float4* inputs, i32 bars, const i32 (&own)[BARS], i32 depth,
                        const float4* bias, const float4* panel, f32 (&sums)[BARS][COLUMNS]) {
  constexpr i32 SPAN = (COLUMNS + 3) / 4, STAGE = STAGED_QUADS / (4 * SPAN);
  __shared__ float4 staged[STAGE * 4 * SPAN];
  float4 next[BARS], next_bias{};
  auto fetch = [&](i32 quad) {
#pragma unroll
    for (i32 b = 0; b < BARS; ++b) next[b] = __ldg(inputs + i64(quad) * bars + own[b]);
    if (BIASED) next_bias = __ldg(bias + quad);
  };
  fetch(0);
  for (i32 first = 0; first < depth; first += STAGE) {
    const i32 count = smaller(STAGE, depth - first);
    __syncthreads();
#pragma unroll 7
    for (i32 i = threadIdx.x; i < count * 4 * SPAN; i += THREADS)
      staged[i] = __ldg(panel + first * 4 * SPAN + i);
    __syncthreads();
#pragma unroll 1
    for (i32 quad = 0; quad < count; ++quad) {
      f32 x[BARS][4];
#pragma unroll
      for (i32 b = 0; b < BARS; ++b)
#pragma unroll
        for (i32 k = 0; k < 4; ++k)
          x[b][k] = BIASED ? larger(part(next[b], k) + part(next_bias, k), 0.0f) : part(next[b], k);
      fetch(smaller(first + quad + 1, depth - 1));
#pragma unroll
      for (i32 k = 0; k < 4; ++k)
#pragma unroll
        for (i32 j = 0; j < COLUMNS; ++j) {
          const f32 weight = part(staged[(4 * quad + k) * SPAN + j / 4], j % 4);
#pragma unroll
          for (i32 b = 0; b < BARS; ++b) sums[b][j] = fmaf(x[b][k], weight, sums[b][j]);
        }
    }
  }
}

// A tile's bars for this thread. Past the end they repeat the last, and so does what is written.
template <i32 BARS> FXBT_FN void own_bars(u32 tile, i32 bars, i32 (&own)[BARS]) {
#pragma unroll
  for (i32 b = 0; b < BARS; ++b)
    own[b] = smaller(i32((tile * BARS + b) * THREADS + threadIdx.x), bars - 1);
}

// Standardises the features. One thread for each quad of each bar, eight bars to a run so that
// writes fill a cache line.
extern "C" __global__ void native_inputs(const f32* features, i64 bars, i64 count, const f32* mean,
                                         const f32* scale, f32* outputs) {
  const u32 depth = (u32(count) + 3) / 4, index = u32(thread_index());
  const i64 bar = index / 8 / depth * 8 + index % 8, quad = index / 8 % depth;
  if (bar >= bars) return;
  auto unit = [&](i64 j) {
    return j < count ? standardised(features[bar * count + j], mean[j], scale[j]) : 0.0f;
  };
  quads(outputs)[quad * bars + bar] =
      float4{unit(4 * quad), unit(4 * quad + 1), unit(4 * quad + 2), unit(4 * quad + 3)};
}

// Multiplies by a dense layer's weights. One block for each tile of bars and each panel of
// DENSE_UNITS outputs.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
    native_dense(const f32* inputs, i64 bars, i64 depth, const f32* panels, i64 panel_count,
                 f32* outputs) {
  const u32 panel = blockIdx.x % u32(panel_count);
  i32 own[DENSE_BARS];
  own_bars(blockIdx.x / u32(panel_count), i32(bars), own);
  f32 sums[DENSE_BARS][DENSE_UNITS] = {};
  accumulate<DENSE_BARS, DENSE_UNITS, false>(quads(inputs), i32(bars), own, i32(depth), nullptr,
                                             quads(panels) + panel * depth * DENSE_UNITS, sums);
#pragma unroll
  for (i32 b = 0; b < DENSE_BARS; ++b)
#pragma unroll
    for (i32 j = 0; j < DENSE_UNITS; j += 4)
      quads(outputs)[(panel * DENSE_UNITS + j) / 4 * bars + own[b]] =
          float4{sums[b][j], sums[b][j + 1], sums[b][j + 2], sums[b][j + 3]};
}

// Applies the bias, RMSNorm and ReLU. One thread for each bar. `bias` and `gain` are padded with
// zeros.
extern "C" __global__ void native_norm(const f32* __restrict__ products, i64 bars, i64 width,
                                       const f32* bias, const f32* gain, i64 is_residual,
                                       f32* __restrict__ outputs) {
  const i64 bar = thread_index();
  if (bar >= bars) return;
  const i32 depth = (i32(width) + 3) / 4;
  auto biased = [&](i32 quad) {
    const float4 x = __ldg(quads(products) + quad * bars + bar), b = __ldg(quads(bias) + quad);
    return float4{x.x + b.x, x.y + b.y, x.z + b.z, x.w + b.w};
  };
  f32 squares = 0.0f;
#pragma unroll 8
  for (i32 quad = 0; quad < depth; ++quad) {
    const float4 x = biased(quad);
    squares = fmaf(x.w, x.w, fmaf(x.z, x.z, fmaf(x.y, x.y, fmaf(x.x, x.x, squares))));
  }
  const f32 factor = norm_factor(squares, i32(width));
  // Backward, because the last quads read are still in the cache.
#pragma unroll 8
  for (i32 quad = depth - 1; quad >= 0; --quad) {
    const float4 x = biased(quad), g = __ldg(quads(gain) + quad);
    float4 y{normalised(x.x, factor, g.x), normalised(x.y, factor, g.y),
             normalised(x.z, factor, g.z), normalised(x.w, factor, g.w)};
    float4& out = quads(outputs)[quad * bars + bar];
    if (is_residual) y = float4{out.x + y.x, out.y + y.y, out.z + y.z, out.w + y.w};
    out = y;
  }
}

// Computes Q from the head's product, with one block for each tile of bars, held level and action.
// The logits never leave the registers.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
    native_head(const f32* shared, i64 bars, i64 depth, const f32* level_bias, i64 levels,
                const f32* panels, i64 actions, const f32* bias, const f32* support, f32* q) {
  const u32 outputs = u32(levels * actions), output = blockIdx.x % outputs;
  const u32 level = output / u32(actions), action = output % u32(actions);
  i32 own[HEAD_BARS];
  own_bars(blockIdx.x / outputs, i32(bars), own);
  f32 logits[HEAD_BARS][ATOMS] = {};
  accumulate<HEAD_BARS, ATOMS, true>(
      quads(shared), i32(bars), own, i32(depth), quads(level_bias) + level * depth,
      quads(panels) + action * depth * ((ATOMS + 3) / 4 * 4), logits);
  f32 peak[HEAD_BARS], mass[HEAD_BARS] = {}, moment[HEAD_BARS] = {};
#pragma unroll
  for (i32 z = 0; z < ATOMS; ++z)
#pragma unroll
    for (i32 b = 0; b < HEAD_BARS; ++b) {
      logits[b][z] += __ldg(bias + action * ATOMS + z);
      // A NaN that this drops still reaches the result through its own weight.
      peak[b] = z == 0 ? logits[b][0] : fmaxf(peak[b], logits[b][z]);
    }
#pragma unroll
  for (i32 z = 0; z < ATOMS; ++z)
#pragma unroll
    for (i32 b = 0; b < HEAD_BARS; ++b) {
      const f32 weight = exp_nonpositive(logits[b][z] - peak[b]);
      mass[b] += weight;
      moment[b] = fmaf(weight, __ldg(support + z), moment[b]);
    }
#pragma unroll
  for (i32 b = 0; b < HEAD_BARS; ++b) q[i64(own[b]) * outputs + output] = moment[b] / mass[b];
}
