// A narrow trunk's passes on tensor cores. Each warp takes its bars through every layer, and they
// stay in its registers. It computes what the kernels of layers.cu do between library products.
#include "addresses.h"
#include "fragments.h"
// After it, since it sets the sizes.
#include "layers.h"

constexpr i32 FEATURE_SPAN = span_of(KNOWN_FEATURES), WIDTH_SPAN = span_of(KNOWN_WIDTH);
constexpr i32 HEAD_SPAN = span_of(KNOWN_HEAD_WIDTH);
using Units = Rows<WIDTH_SPAN>;

FXBT_FN Element* elements_at(i64 address) { return reinterpret_cast<Element*>(address); }

// Adds the bias to `products`, and returns each row's factor of RMSNorm.
FXBT_FN void add_bias(Units& products, const f32* bias, f32 (&scales)[2]) {
  Pack squares[2] = {};
  Units::each([&](i32 r, i32 chunk, i32 at) {
    Pack& own = products.packs[r][chunk];
    own = own + load(bias + at);
    squares[r] = squares[r] + own * own;
  });
  for (i32 r = 0; r < 2; ++r) scales[r] = norm_scale(own_quad(), squares[r], KNOWN_WIDTH);
}

// Runs every copy from its sampled bars to the head's product, with a warp for each tile of bars.
// `gather_inputs` describes the first arguments. Only the first copy keeps what comes between.
FXBT_KERNEL void encode_tiles(PassDims size, const f32* table, const f32* own, i64 own_count,
                              const i64* slots, i64 stride_bars, const LayerBuffers* layers,
                              i64 trunk_layers) {
  const i32 warp = i32(thread_index() / 32), tiles = tiles_in(size.bars), copy = warp / tiles;
  if (copy >= size.copies) return;
  const OwnBars bars(warp % tiles, size.bars);
  const i32 network = copy + 1 == size.copies, shared = KNOWN_FEATURES - i32(own_count);
  const i64 ahead_bars = smaller<i64>(copy, size.copies - 2) * stride_bars;
  const i64 own_slots[] = {slots[bars[0]] + ahead_bars, slots[bars[1]] + ahead_bars};

  Units units, products;
#pragma unroll 2
  for (i32 chunk = 0; chunk < chunks_in(FEATURE_SPAN); ++chunk) {
    const i32 at = own_column(chunk);
    Pack inputs[2];
#pragma unroll
    for (i32 r = 0; r < 2; ++r)
      inputs[r] = input_pack(table + own_slots[r] * shared, own + own_slots[r] * own_count, shared,
                             KNOWN_FEATURES, at);
    products.add_chunk<FEATURE_SPAN>(inputs[0], inputs[1], chunk,
                                     elements_at(layers->matrices[network]));
#pragma unroll
    for (i32 r = 0; r < 2; ++r)
      if (copy == 0 && at < FEATURE_SPAN)
        store(elements_at(layers->inputs) + bars[r] * FEATURE_SPAN + at, inputs[r]);
  }
#pragma unroll 1
  for (i32 index = 0;; ++index) {
    const LayerBuffers &layer = layers[index], &next = layers[index + 1];
    const f32* bias = reinterpret_cast<const f32*>(layer.vectors[network]);
    if (copy == 0) products.write(elements_at(layer.products), bars);
    f32 scales[2];
    add_bias(products, bias, scales);
    Units::each([&](i32 r, i32 chunk, i32 at) {
      const Pack output =
          rectified(products.packs[r][chunk] * scales[r] * load(bias + WIDTH_SPAN + at));
      units.packs[r][chunk] = index > 1 ? output + units.packs[r][chunk] : output;
    });
    if (copy == 0) units.write(elements_at(next.inputs), bars);
    if (index + 1 == trunk_layers) break;
    products = Units{};
    products.add_forward(units, elements_at(next.matrices[network]));
  }
  const LayerBuffers& head = layers[trunk_layers];
  Rows<HEAD_SPAN> shared_units;
  shared_units.add_forward(units, elements_at(head.matrices[network]));
  shared_units.write(elements_at(head.products) + copy * size.bars * HEAD_SPAN, bars);
}

// Goes back from the gradient of the head's product, and writes each trunk layer's `grads` as
// `norm_rows_backward` does.
FXBT_KERNEL void descend_trunk(PassDims size, const LayerBuffers* layers, i64 trunk_layers) {
  const i32 tile = i32(thread_index() / 32);
  if (tile >= tiles_in(size.bars)) return;
  const OwnBars bars(tile, size.bars);
  Rows<HEAD_SPAN> head_grads;
  head_grads.read(elements_at(layers[trunk_layers].grads), bars);
  Units unit_grads;
  unit_grads.add_backward(head_grads, elements_at(layers[trunk_layers].matrices[0]));
#pragma unroll 1
  for (i32 index = i32(trunk_layers) - 1;; --index) {
    const LayerBuffers& layer = layers[index];
    const f32 *bias = reinterpret_cast<const f32*>(layer.vectors[0]), *gain = bias + WIDTH_SPAN;
    Units biased, grads;
    biased.read(elements_at(layer.products), bars);
    f32 scales[2], pulls[2];
    add_bias(biased, bias, scales);
    auto passed = [&](i32 r, i32 chunk, i32 at) {
      return where_above(biased.packs[r][chunk] * load(gain + at), Pack{},
                         unit_grads.packs[r][chunk], Pack{});
    };
    Pack terms[2] = {};
    Units::each([&](i32 r, i32 chunk, i32 at) {
      terms[r] = terms[r] + passed(r, chunk, at) * load(gain + at) * biased.packs[r][chunk];
    });
    for (i32 r = 0; r < 2; ++r) pulls[r] = total(own_quad(), terms[r]) * scales[r] / KNOWN_WIDTH;
    Units::each([&](i32 r, i32 chunk, i32 at) {
      const Pack normal = biased.packs[r][chunk] * scales[r], grad = passed(r, chunk, at);
      grads.packs[r][chunk] = (grad * load(gain + at) - normal * pulls[r]) * scales[r];
      store(elements_at(layer.grads) + (2 * bars[r] + 1) * WIDTH_SPAN + at, grad * normal);
    });
    grads.write(elements_at(layer.grads), bars, 2 * WIDTH_SPAN);
    if (index == 0) break;
    if (index == 1) unit_grads = Units{};
    unit_grads.add_backward(grads, elements_at(layer.matrices[0]));
  }
}
