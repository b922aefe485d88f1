// The kernels that run between the matrix products of a pass, forward and backward.
#include "dims.h"
#include "layers.h"
#include "softmax.h"

FXBT_KERNEL void standardise_inputs(PassDims size, const f32* features, const f32* mean,
                                    const f32* scale, u8* inputs) {
  const i32 count = i32(size.features), span = padded(count);
  with_element(size.is_bf16, [&](auto type) {
    for_rows(size.bars, span / PACK, [&](Lanes lanes, i64 row) {
      each_pack(lanes, span, [&](i32 at) {
        store(as(type, inputs) + row * span + at, pack_of([&](i32 i) {
                const i32 j = at + i;
                return j < count ? standardised(features[row * count + j], mean[j], scale[j])
                                 : 0.0f;
              }));
      });
    });
  });
}

// Copies the sampled bars' features from `table` into the first layer's inputs. Copy c of the
// network gets the bar c strides after each slot. The last copy, the target network, gets the same
// bars as the one before it. The last `own_count` features come from `own`, so that networks which
// differ only in those can share the table.
FXBT_KERNEL void gather_inputs(PassDims size, const f32* table, const f32* own, i64 own_count,
                               const i64* slots, i64 stride_bars, u8* inputs) {
  const i32 count = i32(size.features), shared = count - i32(own_count), span = padded(count);
  with_element(size.is_bf16, [&](auto type) {
    for_rows(size.copies * size.bars, span / PACK, [&](Lanes lanes, u32 row) {
      const i64 ahead = smaller<i64>(row / u32(size.bars), size.copies - 2);
      const i64 slot = slots[row % u32(size.bars)] + ahead * stride_bars;
      const f32 *from = table + slot * shared, *rest = own + slot * own_count;
      each_pack(lanes, span, [&](i32 at) {
        store(as(type, inputs) + i64(row) * span + at, input_pack(from, rest, shared, count, at));
      });
    });
  });
}

// Bias, RMSNorm and ReLU. `vectors` is [copies, 2, width]: the bias and the gain.
FXBT_KERNEL void norm_rows(PassDims size, const u8* products, const f32* vectors, i64 is_residual,
                           const u8* inputs, u8* outputs) {
  const i32 span = padded(size.width);
  with_element(size.is_bf16, [&](auto type) {
    for_rows(size.copies * size.bars, span / PACK, [&](Lanes lanes, u32 row) {
      const i64 first = i64(row) * span;
      const f32 *bias = vectors + row / u32(size.bars) * 2 * span, *gain = bias + span;
      auto biased = [&](i32 at) { return load(as(type, products) + first + at) + load(bias + at); };
      Pack squares{};
      each_pack(lanes, span, [&](i32 at) { squares = squares + biased(at) * biased(at); });
      const f32 scale = norm_scale(lanes, squares, size.width);
      each_pack(lanes, span, [&](i32 at) {
        Pack output = rectified(biased(at) * scale * load(gain + at));
        if (is_residual) output = output + load(as(type, inputs) + first + at);
        store(as(type, outputs) + first + at, output);
      });
    });
  });
}

// The backward pass of `norm_rows`, for the first copy. `grads` is [bars, 2, width]: the gradient
// of the products, whose column sums are the bias's gradient, and terms whose column sums are the
// gain's.
FXBT_KERNEL void norm_rows_backward(PassDims size, const u8* products, const f32* vectors,
                                    const u8* output_grads, u8* grads) {
  const i32 span = padded(size.width);
  const f32 *bias = vectors, *gain = bias + span;
  with_element(size.is_bf16, [&](auto type) {
    for_rows(size.bars, span / PACK, [&](Lanes lanes, u32 row) {
      const i64 first = i64(row) * span;
      auto biased = [&](i32 at) { return load(as(type, products) + first + at) + load(bias + at); };
      auto passed = [&](i32 at) {
        return where_above(biased(at) * load(gain + at), Pack{},
                           load(as(type, output_grads) + first + at), Pack{});
      };
      Pack squares{}, pulls{};
      each_pack(lanes, span, [&](i32 at) {
        squares = squares + biased(at) * biased(at);
        pulls = pulls + passed(at) * load(gain + at) * biased(at);
      });
      const f32 scale = norm_scale(lanes, squares, size.width);
      const f32 pull = total(lanes, pulls) * scale / f32(size.width);
      each_pack(lanes, span, [&](i32 at) {
        const Pack normal = biased(at) * scale, grad = passed(at);
        store(as(type, grads) + 2 * first + at, (grad * load(gain + at) - normal * pull) * scale);
        store(as(type, grads) + 2 * first + span + at, grad * normal);
      });
    });
  });
}

// Turns each bar's head product into one hidden row for each held level. `vectors` is [copies, 1 +
// levels, head_width]: the bias and the levels' embeddings.
FXBT_KERNEL void spread_levels(PassDims size, const u8* products, const f32* vectors, u8* hidden) {
  const i32 span = padded(size.head_width), levels = i32(size.levels);
  with_element(size.is_bf16, [&](auto type) {
    for_rows(size.copies * size.bars, span / PACK, [&](Lanes lanes, u32 row) {
      const f32* bias = vectors + row / u32(size.bars) * (1 + levels) * span;
      each_pack(lanes, span, [&](i32 at) {
        const Pack shared = load(as(type, products) + i64(row) * span + at) + load(bias + at);
        Pack embeddings[MAX_LEVELS];
        for (i32 level = 0; level < levels; ++level)
          embeddings[level] = load(bias + (1 + level) * span + at);
        for (i32 level = 0; level < levels; ++level)
          store(as(type, hidden) + (i64(row) * levels + level) * span + at,
                rectified(shared + embeddings[level]));
      });
    });
  });
}

// Takes `hidden_grads` back through the ReLU in place, and sums them over the levels.
FXBT_KERNEL void spread_levels_backward(PassDims size, const u8* hidden, u8* hidden_grads,
                                        u8* grads) {
  const i32 span = padded(size.head_width), levels = i32(size.levels);
  with_element(size.is_bf16, [&](auto type) {
    for_rows(size.bars, span / PACK, [&](Lanes lanes, i64 row) {
      each_pack(lanes, span, [&](i32 at) {
        // All loads come before the first store, which they could not otherwise pass.
        Pack sum{}, passed[MAX_LEVELS];
        auto place = [&](i32 level) { return (row * levels + level) * span + at; };
        for (i32 level = 0; level < levels; ++level)
          passed[level] = where_above(load(as(type, hidden) + place(level)), Pack{},
                                      load(as(type, hidden_grads) + place(level)), Pack{});
        for (i32 level = 0; level < levels; ++level) {
          store(as(type, hidden_grads) + place(level), passed[level]);
          sum = sum + passed[level];
        }
        store(as(type, grads) + row * span + at, sum);
      });
    });
  });
}

// The Q value of each of `rows` rows of logits. They all take the first copy's bias.
FXBT_KERNEL void mean_values(PassDims size, const u8* logits, i64 rows, const f32* bias,
                             const f32* support, f32* q) {
  const i32 span = padded(size.atoms);
  with_element(size.is_bf16, [&](auto type) {
    for_rows(rows, span / PACK, [&](Lanes lanes, u32 row) {
      const Softmax softmax(lanes, span, as(type, logits) + i64(row) * span,
                            bias + row % u32(size.actions) * span, support);
      if (lanes.first == 0) q[row] = softmax.mean;
    });
  });
}
