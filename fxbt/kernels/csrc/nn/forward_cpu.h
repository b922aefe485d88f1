// The `native` runtime's forward pass on the CPU. For a few bars, vector lanes run along a layer's
// outputs, so that even one bar fills them.
#pragma once
#include <vector>

#include "forward.h"
#include "threads.h"
#include "vector.h"

constexpr i32 ROW_TILE_BARS = 24;
// Starting a thread costs about as much as this many multiplications.
constexpr i64 THREAD_PRODUCTS = 4'000'000;

FXBT_FN i32 in_panels(i64 count) { return (i32(count) + PANEL - 1) / PANEL * PANEL; }

// A dense layer with no bias. It multiplies rows of `in_panels(inputs)` floats by its matrix, into
// rows of `in_panels(outputs)`.
struct Dense {
  i32 inputs, outputs;
  const f32* panels;

  template <i32 ROWS, i32 PANELS> void block(const f32* in, i32 column, f32* out) const {
    constexpr i32 VECTORS = PANELS * PANEL / LANES;
    const i64 in_stride = in_panels(inputs), out_stride = in_panels(outputs), depth = inputs;
    const f32* weights = panels + column * depth;
    Vector sums[ROWS][VECTORS] = {};
    for (i64 i = 0; i < depth; ++i)
#pragma GCC unroll 8
      for (i32 r = 0; r < ROWS; ++r)
#pragma GCC unroll 8
        for (i32 v = 0; v < VECTORS; ++v) {
          const f32* at = weights + (v * LANES / PANEL * depth + i) * PANEL + v * LANES % PANEL;
          sums[r][v] = multiply_add(in[r * in_stride + i], vector_at(at), sums[r][v]);
        }
#pragma GCC unroll 8
    for (i32 r = 0; r < ROWS; ++r)
#pragma GCC unroll 8
      for (i32 v = 0; v < VECTORS; ++v)
        put_vector(out + r * out_stride + column + v * LANES, sums[r][v]);
  }

  template <i32 ROWS, i32 PANELS> void strip(const f32* in, i32 rows, i32 column, f32* out) const {
    for (; rows >= ROWS; rows -= ROWS) {
      block<ROWS, PANELS>(in, column, out);
      in += ROWS * in_panels(inputs), out += ROWS * in_panels(outputs);
    }
    if constexpr (ROWS > 1)
      if (rows) strip<ROWS - 1, PANELS>(in, rows, column, out);
  }

  template <i32 ROWS, i32 PANELS> void strips(const f32* in, i32 rows, i32 column, f32* out) const {
    for (; column + (PANELS - 1) * PANEL < outputs; column += PANELS * PANEL)
      strip<ROWS, PANELS>(in, rows, column, out);
    if constexpr (PANELS > 1) strips<ROWS, PANELS / 2>(in, rows, column, out);
  }

  void operator()(const f32* in, i32 rows, f32* out) const {
    // A lone row needs more columns at once, or each sum would wait for its last addition.
    if (rows == 1)
      strips<1, 8 * LANES / PANEL>(in, rows, 0, out);
    else
      strips<BLOCK_ROWS, BLOCK_COLUMNS / PANEL>(in, rows, 0, out);
  }
};

// Reads the flat weights, in the order that `_CpuForward` in forward.py joins them.
struct WeightReader {
  const f32* next;

  const f32* vector(i64 count, i64 rows = 1) {
    return (next += rows * in_panels(count)) - rows * in_panels(count);
  }
  Dense dense(i64 inputs, i64 outputs) {
    return Dense{i32(inputs), i32(outputs), vector(outputs, inputs)};
  }
};

// Applies the bias, RMSNorm and ReLU. A residual layer adds the result to `out`.
inline void norm_and_rectify(f32* __restrict__ products, i32 rows, i32 width, const f32* bias,
                             const f32* gain, bool is_residual, f32* __restrict__ out) {
  const i32 stride = in_panels(width);
  for (i32 r = 0; r < rows; ++r)
    for (i32 j = 0; j < stride; ++j) products[r * stride + j] += bias[j];
  // Four rows' chains run side by side. Beyond the last row they repeat it.
  for (i32 first = 0; first < rows; first += 4) {
    f32 squares[4] = {};
    for (i32 j = 0; j < width; ++j)
      for (i32 r = 0; r < 4; ++r) {
        const f32 x = products[smaller(first + r, rows - 1) * stride + j];
        squares[r] = fmaf(x, x, squares[r]);
      }
    for (i32 r = first; r < smaller(first + 4, rows); ++r) {
      const f32 factor = norm_factor(squares[r - first], width);
      for (i32 j = 0; j < stride; ++j) {
        const f32 y = normalised(products[r * stride + j], factor, gain[j]);
        out[r * stride + j] = is_residual ? out[r * stride + j] + y : y;
      }
    }
  }
}

// Computes each action's Q value, the mean of the softmax of its logits over the support. `logits`
// is [atoms][actions], so lanes take the actions and each keeps its own chain. Lanes past the last
// action read on into the next atom, and are dropped.
inline void expected_values(f32* __restrict__ logits, const f32* bias, const f32* support,
                            i32 atoms, i32 actions, f32* __restrict__ weights, f32* q) {
  const i32 count = in_panels(atoms * actions), last = (actions - 1) / LANES * LANES;
  for (i32 j = 0; j < count; ++j) logits[j] += bias[j];
  Vector peaks[MAX_ACTIONS / LANES + 1];
  for (i32 first = 0; first <= last; first += LANES) {
    Vector peak = vector_at(logits + first);
    for (i32 z = 1; z < atoms; ++z) {
      const Vector x = vector_at(logits + z * actions + first);
      peak = x > peak ? x : peak;
    }
    peaks[first / LANES] = peak;
  }
  // In ascending order, so that each store overwrites the dropped lanes of the one before.
  for (i32 z = 0; z < atoms; ++z)
    for (i32 first = 0; first <= last; first += LANES)
      put_vector(weights + z * actions + first,
                 vector_at(logits + z * actions + first) - peaks[first / LANES]);
  for (i32 j = 0; j < count; ++j) weights[j] = exp_nonpositive(weights[j]);
  for (i32 first = 0; first <= last; first += LANES) {
    Vector mass{}, moment{};
    for (i32 z = 0; z < atoms; ++z) {
      const Vector weight = vector_at(weights + z * actions + first);
      mass += weight;
      moment = multiply_add(support[z], weight, moment);
    }
    const Vector values = moment / mass;
    for (i32 a = first; a < smaller(first + LANES, actions); ++a) q[a] = values[a - first];
  }
}

// Floats in each of a worker's three buffers, with room for the lanes that read on.
inline i64 scratch_span(const NetworkShape& shape, i64 rows) {
  const i64 by_level = in_panels(larger(shape.head_width, shape.actions * shape.atoms));
  return rows *
             larger<i64>(in_panels(larger(shape.features, shape.width)), shape.levels * by_level) +
         2 * PANEL;
}

// Runs the whole network on up to ROW_TILE_BARS bars.
inline void forward_tile(const NetworkShape& shape, WeightReader weights, const f32* features,
                         i32 rows, f32* scratch, f32* q) {
  const i32 inputs = i32(shape.features), width = i32(shape.width), levels = i32(shape.levels);
  const i32 head = in_panels(shape.head_width), actions = i32(shape.actions);
  const i64 span = scratch_span(shape, rows), logits = shape.actions * shape.atoms;
  f32* __restrict__ a = scratch, * __restrict__ b = a + span, * __restrict__ c = b + span;

  const f32 *mean = weights.vector(inputs), *scale = weights.vector(inputs);
  for (i32 r = 0; r < rows; ++r)
    for (i32 i = 0; i < inputs; ++i)
      a[r * in_panels(inputs) + i] = standardised(features[r * inputs + i], mean[i], scale[i]);
  for (i64 layer = 0; layer < 2 + shape.blocks; ++layer) {
    weights.dense(layer == 0 ? inputs : width, width)(a, rows, b);
    const f32 *bias = weights.vector(width), *gain = weights.vector(width);
    norm_and_rectify(b, rows, width, bias, gain, layer >= 2, a);
  }
  weights.dense(width, shape.head_width)(a, rows, b);
  const f32* level_bias = weights.vector(head, levels);
  for (i32 r = 0; r < rows; ++r)
    for (i32 level = 0; level < levels; ++level)
      for (i32 j = 0; j < head; ++j)
        a[(r * levels + level) * head + j] =
            larger(b[r * head + j] + level_bias[level * head + j], 0.0f);
  weights.dense(shape.head_width, logits)(a, rows * levels, b);
  const f32 *bias = weights.vector(logits), *support = weights.vector(shape.atoms);
  for (i64 cell = 0; cell < rows * levels; ++cell)
    expected_values(b + cell * in_panels(logits), bias, support, i32(shape.atoms), actions, c,
                    q + cell * actions);
}

// With many bars, lanes run along the bars instead. The norms' and softmaxes' chains then fill
// every lane too. A Column is one unit's values for a strip of bars.
constexpr i32 STRIP_VECTORS = LANES == 16 ? 4 : 3, STRIP_BARS = STRIP_VECTORS * LANES;
struct alignas(32) Column {
  f32 bars[STRIP_BARS];
};

template <class Body> FXBT_FN void each_bar(Body body) {
#pragma GCC unroll 1
  for (i32 bar = 0; bar < STRIP_BARS; ++bar) body(bar);
}

template <class Body> FXBT_FN void each_vector(Body body) {
#pragma GCC unroll 4
  for (i32 v = 0; v < STRIP_VECTORS; ++v) body(v);
}

// Lists the units that are not zero on every bar. In a trained network the ReLUs leave most of
// them zero, and with finite weights their terms can change only the sign of a sum that is zero.
inline i32 list_active(const Column* units, i32 count, i32* active) {
  i32 found = 0;
  for (i32 i = 0; i < count; ++i) {
    u32 bits = 0;
    each_bar([&](i32 b) { bits |= bits_of(units[i].bars[b]); });
    active[found] = i, found += bits != 0;
  }
  return found;
}

// Writes whole groups of four outputs. `active` is room for an index to each input.
// Its loop needs every register, and would spill some if it were inlined.
[[gnu::noinline]] inline void dense_columns(const Dense& dense, const Column* __restrict__ in,
                                            i32* active, Column* __restrict__ out) {
  const i32 terms = list_active(in, dense.inputs, active);
  for (i32 first = 0; first < dense.outputs; first += 4) {
    const f32* weights = dense.panels + i64(first / PANEL) * dense.inputs * PANEL + first % PANEL;
    Vector sums[4][STRIP_VECTORS] = {};
    for (i32 term = 0; term < terms; ++term) {
      const i64 i = active[term];
#pragma GCC unroll 4
      for (i32 j = 0; j < 4; ++j)
        each_vector([&](i32 v) {
          sums[j][v] =
              multiply_add(weights[i * PANEL + j], vector_at(in[i].bars + v * LANES), sums[j][v]);
        });
    }
#pragma GCC unroll 4
    for (i32 j = 0; j < 4; ++j)
      each_vector([&](i32 v) { put_vector(out[first + j].bars + v * LANES, sums[j][v]); });
  }
}

// One action's Q values, as in `expected_values`. Its atoms' logits and biases are `stride` apart.
inline Column expected_column(Column* __restrict__ logits, const f32* bias, const f32* support,
                              i32 atoms, i32 stride) {
  Vector peaks[STRIP_VECTORS], masses[STRIP_VECTORS] = {}, moments[STRIP_VECTORS] = {};
  auto at = [&](i32 z, i32 v) { return logits[z * stride].bars + v * LANES; };
  each_vector([&](i32 v) { peaks[v] = vector_at(at(0, v)) + bias[0]; });
  for (i32 z = 1; z < atoms; ++z)
    each_vector([&](i32 v) {
      const Vector x = vector_at(at(z, v)) + bias[z * stride];
      peaks[v] = x > peaks[v] ? x : peaks[v];
    });
  Column column;
  each_vector([&](i32 v) { put_vector(column.bars + v * LANES, peaks[v]); });
  for (i32 z = 0; z < atoms; ++z)
    each_bar([&, own = logits[z * stride].bars, added = bias[z * stride]](i32 b) {
      own[b] = exp_nonpositive(own[b] + added - column.bars[b]);
    });
  for (i32 z = 0; z < atoms; ++z)
    each_vector([&](i32 v) {
      masses[v] += vector_at(at(z, v));
      moments[v] = multiply_add(support[z], vector_at(at(z, v)), moments[v]);
    });
  each_vector([&](i32 v) { put_vector(column.bars + v * LANES, moments[v] / masses[v]); });
  return column;
}

// Columns in each of a worker's three buffers.
inline i64 strip_columns(const NetworkShape& shape) {
  return in_panels(larger(larger(shape.features, shape.width),
                          larger(shape.head_width, shape.actions * shape.atoms)));
}

// Runs the whole network on STRIP_BARS bars.
inline void forward_strip(const NetworkShape& shape, WeightReader weights, const f32* features,
                          Column* __restrict__ units, Column* __restrict__ products,
                          Column* __restrict__ logits, i32* active, f32* q) {
  const i32 inputs = i32(shape.features), width = i32(shape.width), head = i32(shape.head_width);
  const i32 levels = i32(shape.levels), actions = i32(shape.actions), atoms = i32(shape.atoms);
  const f32 *mean = weights.vector(inputs), *scale = weights.vector(inputs);
  for (i32 i = 0; i < inputs; ++i) {
    f32* own = units[i].bars;
    each_bar([&](i32 b) { own[b] = features[b * inputs + i]; });
    each_bar([&, center = mean[i], factor = scale[i]](i32 b) {
      own[b] = standardised(own[b], center, factor);
    });
  }
  for (i64 layer = 0; layer < 2 + shape.blocks; ++layer) {
    dense_columns(weights.dense(layer == 0 ? inputs : width, width), units, active, products);
    const f32 *bias = weights.vector(width), *gain = weights.vector(width);
    f32 factors[STRIP_BARS] = {};
    for (i32 j = 0; j < width; ++j)
      each_bar([&, added = bias[j]](i32 b) {
        const f32 x = products[j].bars[b] += added;
        factors[b] = fmaf(x, x, factors[b]);
      });
    each_bar([&](i32 b) { factors[b] = norm_factor(factors[b], width); });
    for (i32 j = 0; j < width; ++j)
      each_bar([&, own_gain = gain[j]](i32 b) {
        const f32 y = normalised(products[j].bars[b], factors[b], own_gain);
        units[j].bars[b] = layer >= 2 ? units[j].bars[b] + y : y;
      });
  }
  dense_columns(weights.dense(width, head), units, active, products);
  const f32* level_bias = weights.vector(head, levels);
  const Dense output = weights.dense(head, actions * atoms);
  const f32 *bias = weights.vector(actions * atoms), *support = weights.vector(atoms);
  for (i32 level = 0; level < levels; ++level) {
    for (i32 j = 0; j < head; ++j)
      each_bar([&, added = level_bias[level * in_panels(head) + j]](i32 b) {
        units[j].bars[b] = larger(products[j].bars[b] + added, 0.0f);
      });
    dense_columns(output, units, active, logits);
    for (i32 action = 0; action < actions; ++action) {
      const Column values =
          expected_column(logits + action, bias + action, support, atoms, actions);
      each_bar([&](i32 b) { q[(b * levels + level) * actions + action] = values.bars[b]; });
    }
  }
}

// Fills q [bars, levels, actions], sharing tiles of bars among up to `workers` threads.
inline void native_forward(NetworkShape shape, const f32* weights, const f32* features, i64 bars,
                           i64 workers, f32* q) {
  const i64 products = shape.width * (shape.features + shape.width + shape.head_width) +
                       shape.levels * shape.head_width * shape.actions * shape.atoms;
  const i64 strips = bars / STRIP_BARS, rest = bars % STRIP_BARS;
  const i64 jobs = strips + (rest + ROW_TILE_BARS - 1) / ROW_TILE_BARS;
  run_on_threads(jobs, smaller(workers, bars * products / THREAD_PRODUCTS), [&](i64, i64 job) {
    struct alignas(64) CacheLine {
      f32 values[PANEL];
    };
    // Kept, so that one bar at a time allocates nothing.
    thread_local std::vector<CacheLine> scratch;
    auto room = [&](i64 floats) {
      scratch.resize(larger<size_t>(scratch.size(), floats / PANEL));
      return scratch.data()->values;
    };
    const i64 first = smaller(job, strips) * STRIP_BARS + larger(job - strips, 0LL) * ROW_TILE_BARS;
    const f32* own = features + first * shape.features;
    f32* own_q = q + first * shape.levels * shape.actions;
    if (job < strips) {
      const i64 columns = strip_columns(shape);
      thread_local std::vector<i32> active;
      active.resize(columns);
      Column* units = reinterpret_cast<Column*>(room(3 * columns * STRIP_BARS));
      return forward_strip(shape, WeightReader{weights}, own, units, units + columns,
                           units + 2 * columns, active.data(), own_q);
    }
    const i32 rows = i32(smaller<i64>(ROW_TILE_BARS, bars - first));
    forward_tile(shape, WeightReader{weights}, own, rows, room(3 * scratch_span(shape, rows)),
                 own_q);
  });
}
