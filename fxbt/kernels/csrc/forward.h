// The `native` runtime: features to Q values in one pass, with the same bits on CPU and CUDA.
//
// Every sum is one ascending chain and only correctly rounded operations are used, so the result
// depends neither on the device nor on how work is divided. Activations are stored [unit][row]
// for a tile of TILE_ROWS bars: CPU vector lanes and CUDA 16-byte loads both run along the rows.
#pragma once
#include "common.h"

constexpr i32 TILE_ROWS = 16;
constexpr f32 INPUT_LIMIT = 6.0f;  // standard deviations
constexpr f32 NORM_EPSILON = 1e-6f;

struct NetworkShape {
  i64 features, width, head_width, levels, actions, atoms, blocks;
};

// Views into one flat buffer, in the order of `weight_shapes` in forward.py. Matrices are
// [in][out].
struct Weights {
  const f32 *input_mean, *input_scale;
  const f32 *trunk_weight[2], *trunk_bias[2], *trunk_gain[2];
  const f32 *head_weight, *head_bias, *output_weight, *output_bias, *support;
  const f32* blocks;  // each is a weight, a bias and a gain
};

FXBT_FN Weights unpack_weights(const NetworkShape& shape, const f32* flat) {
  auto take = [&](i64 count) { return (flat += count) - count; };
  Weights weights;
  weights.input_mean = take(shape.features);
  weights.input_scale = take(shape.features);
  for (i32 layer = 0; layer < 2; ++layer) {
    weights.trunk_weight[layer] = take((layer == 0 ? shape.features : shape.width) * shape.width);
    weights.trunk_bias[layer] = take(shape.width);
    weights.trunk_gain[layer] = take(shape.width);
  }
  weights.head_weight = take(shape.width * shape.head_width);
  weights.head_bias = take(shape.levels * shape.head_width);
  weights.output_weight = take(shape.head_width * shape.actions * shape.atoms);
  weights.output_bias = take(shape.actions * shape.atoms);
  weights.support = take(shape.atoms);
  weights.blocks = flat;
  return weights;
}

// One unit's value for each bar of a tile.
struct alignas(16) Unit {
  f32 row[TILE_ROWS];
};

// e^x for x <= 0, to about 2 units in the last place. Library versions differ between devices.
FXBT_FN f32 exp_nonpositive(f32 x) {
  x = larger(x, -80.0f);
  const f32 twos = fmaf(x, 1.44269504f, 12582912.0f) - 12582912.0f;  // nearest integer
  const f32 r = fmaf(twos, 2.12194440e-4f, fmaf(twos, -0.693359375f, x));
  f32 series = 1.0f / 720;
  series = fmaf(series, r, 1.0f / 120);
  series = fmaf(series, r, 1.0f / 24);
  series = fmaf(series, r, 1.0f / 6);
  series = fmaf(series, r, 0.5f);
  series = fmaf(series, r, 1.0f);
  series = fmaf(series, r, 1.0f);
  // Written so that a NaN is never converted to an integer; `series` carries it to the result.
  return series * float_from_bits((i32(larger(-120.0f, twos)) + 127) << 23);
}

// A Team is the set of workers that share a tile: a CUDA block, or one CPU thread. It gives
//   ROWS                       how many adjacent rows one worker takes in row-wise passes
//   each(count, body)          runs body(0..count-1) across the team, then waits for all
//   dense(in, n, w, m, out)    out[j] = sum over i, ascending from zero, of in[i] * w[i][j]

template <class Team>
FXBT_FN void norm_and_rectify(Team team, Unit* units, i32 width, const f32* bias, const f32* gain,
                              Unit& scale) {
  constexpr i32 ROWS = Team::ROWS;
  team.each(TILE_ROWS / ROWS, [&](i32 part) {
    f32 squares[ROWS] = {};
    for (i32 j = 0; j < width; ++j)
      for (i32 r = 0; r < ROWS; ++r) {
        const f32 x = units[j].row[part * ROWS + r] + bias[j];
        squares[r] = fmaf(x, x, squares[r]);
      }
    for (i32 r = 0; r < ROWS; ++r)
      scale.row[part * ROWS + r] = 1.0f / sqrtf(squares[r] / f32(width) + NORM_EPSILON);
  });
  team.each(width, [&](i32 j) {
    Unit unit = units[j];
    for (i32 r = 0; r < TILE_ROWS; ++r)
      unit.row[r] = larger((unit.row[r] + bias[j]) * scale.row[r] * gain[j], 0.0f);
    units[j] = unit;
  });
}

// The mean of softmax(logits + bias) over the support, for ROWS rows from `first`.
template <i32 ROWS>
FXBT_FN void expected_values(const Unit* logits, const f32* bias, const f32* support, i32 atoms,
                             i32 first, f32* values) {
  f32 peak[ROWS], mass[ROWS] = {}, moment[ROWS] = {};
  for (i32 r = 0; r < ROWS; ++r) peak[r] = logits[0].row[first + r] + bias[0];
  for (i32 z = 1; z < atoms; ++z)
    for (i32 r = 0; r < ROWS; ++r) peak[r] = larger(peak[r], logits[z].row[first + r] + bias[z]);
  for (i32 z = 0; z < atoms; ++z)
    for (i32 r = 0; r < ROWS; ++r) {
      const f32 weight = exp_nonpositive(logits[z].row[first + r] + bias[z] - peak[r]);
      mass[r] += weight;
      moment[r] = fmaf(weight, support[z], moment[r]);
    }
  for (i32 r = 0; r < ROWS; ++r) values[r] = moment[r] / mass[r];
}

// Writes q [rows, levels, actions] for `rows` <= TILE_ROWS bars. `scratch` holds three buffers of
// `span` units each, where `span` covers the widest layer.
template <class Team>
FXBT_FN void forward_tile(Team team, const NetworkShape& shape, const Weights& weights,
                          const f32* features, i32 rows, Unit* scratch, i64 span, f32* q) {
  constexpr i32 ROWS = Team::ROWS, PARTS = TILE_ROWS / ROWS;
  const i32 inputs = i32(shape.features), width = i32(shape.width), head = i32(shape.head_width);
  const i32 levels = i32(shape.levels), actions = i32(shape.actions), atoms = i32(shape.atoms);
  Unit *a = scratch, *b = scratch + span, *c = scratch + 2 * span;

  team.each(inputs, [&](i32 i) {
    for (i32 r = 0; r < TILE_ROWS; ++r) {
      const f32 x = r < rows ? features[r * inputs + i] - weights.input_mean[i] : 0.0f;
      a[i].row[r] = clamped(x * weights.input_scale[i], -INPUT_LIMIT, INPUT_LIMIT);
    }
  });
  team.dense(a, inputs, weights.trunk_weight[0], width, b);
  norm_and_rectify(team, b, width, weights.trunk_bias[0], weights.trunk_gain[0], *c);
  team.dense(b, width, weights.trunk_weight[1], width, a);
  norm_and_rectify(team, a, width, weights.trunk_bias[1], weights.trunk_gain[1], *c);
  for (i64 block = 0; block < shape.blocks; ++block) {
    const f32* weight = weights.blocks + block * (width + 2) * width;
    team.dense(a, width, weight, width, b);
    norm_and_rectify(team, b, width, weight + width * width, weight + (width + 1) * width, *c);
    team.each(width, [&](i32 j) {
      for (i32 r = 0; r < TILE_ROWS; ++r) a[j].row[r] += b[j].row[r];
    });
  }
  team.dense(a, width, weights.head_weight, head, b);

  for (i32 held = 0; held < levels; ++held) {
    team.each(head, [&](i32 j) {
      Unit unit = b[j];
      for (i32 r = 0; r < TILE_ROWS; ++r)
        unit.row[r] = larger(unit.row[r] + weights.head_bias[held * head + j], 0.0f);
      a[j] = unit;
    });
    team.dense(a, head, weights.output_weight, actions * atoms, c);
    team.each(actions * PARTS, [&](i32 job) {
      const i32 action = job / PARTS, first = job % PARTS * ROWS;
      f32 values[ROWS];
      expected_values<ROWS>(c + action * atoms, weights.output_bias + action * atoms,
                            weights.support, atoms, first, values);
      for (i32 r = 0; r < ROWS && first + r < rows; ++r)
        q[((first + r) * levels + held) * actions + action] = values[r];
    });
  }
}
