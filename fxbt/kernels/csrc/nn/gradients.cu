// The gradients of weights, on tensor cores. Each sum has one order, whatever else is in the launch.
#include "addresses.h"
#include "fragments.h"

// A product takes 8 rows, two from each lane of a quad. So many are loaded before any is used.
constexpr i32 LOADED_STEPS = KNOWN_IS_BF16 ? 4 : 1;

// Computes the transpose of `grads` times `inputs`, and the column sums of `grads`, with a warp for
// each job. Nothing is read twice, so nothing goes through shared memory.
FXBT_KERNEL void weight_gradients(PassDims size, const GradientJob* jobs, i64 count) {
  if (thread_index() / 32 >= count) return;
  const GradientJob& job = jobs[thread_index() / 32];
  using Outputs = Rows<GRADIENT_TILE>;
  const i32 rows = i32(job.rows), quad = quad_index(), columns = i32(job.input_columns);
  const i32 grad_stride = i32(job.grad_row_stride), input_stride = i32(job.input_row_stride);
  const bool has_grads = quad * PACK < job.grad_columns, has_inputs = Outputs::lent_column() < columns;
  const Element* grads = reinterpret_cast<const Element*>(job.grads) + quad * job.grad_pack_stride;
  const Element* inputs = reinterpret_cast<const Element*>(job.inputs) + Outputs::lent_column();

  // A quad has a pack of the matrix's rows, and each Outputs has two of those.
  Outputs outputs[PACK / 2];
  Pack sums{}, repeated_sums{};
  struct Step {
    StoredPack grads[2], inputs[2];
  };
  auto loaded = [&](i32 first) {
    Step step;
#pragma unroll
    for (i32 r = 0; r < 2; ++r) {
      const i64 row = first + 4 * r + place_in_quad();
      step.grads[r] = load_stored_if(has_grads && row < rows, grads + row * grad_stride);
      step.inputs[r] = load_stored_if(has_inputs && row < rows, inputs + row * input_stride);
    }
    return step;
  };
  Step steps[LOADED_STEPS];
#pragma unroll
  for (i32 ahead = 0; ahead < LOADED_STEPS; ++ahead) steps[ahead] = loaded(8 * ahead);
#pragma unroll 1
  for (i32 first = 0; first < rows; first += 8 * LOADED_STEPS)
#pragma unroll
    for (i32 ahead = 0; ahead < LOADED_STEPS; ++ahead) {
      const Step step = steps[ahead];
      steps[ahead] = loaded(first + 8 * (LOADED_STEPS + ahead));
      auto factors = [&](i32 i) { return across(step.grads[0], step.grads[1], i); };
#pragma unroll
      for (i32 i = 0; i < PACK; i += 2)
        multiply_add(factors(i), factors(i + 1), pair_of(1.0f, 1.0f),
                     Sums{sums.values[i], repeated_sums.values[i], sums.values[i + 1],
                          repeated_sums.values[i + 1]});
      if (columns == 0) continue;
#pragma unroll
      for (i32 i = 0; i < PACK; i += 2)
        outputs[i / 2].add_packs(factors(i), factors(i + 1), step.inputs[0], step.inputs[1], 0);
    }

  if (!has_grads) return;
  if (job.sums != 0 && place_in_quad() == 0)
    store(reinterpret_cast<Element*>(job.sums) + quad * PACK, sums);
  Element* matrix = reinterpret_cast<Element*>(job.matrix) + quad * PACK * input_stride;
#pragma unroll
  for (i32 i = 0; i < PACK; i += 2)
    Outputs::each([&](i32 r, i32 chunk, i32 at) {
      if (at < columns) store(matrix + (i + r) * input_stride + at, outputs[i / 2].packs[r][chunk]);
    });
}
