// The gradients of weights, on tensor cores. Each sum has one order, whatever else is in the
// launch.
#include "addresses.h"
#include "fragments.h"

// A product takes 8 rows, two from each lane of a quad. So many are loaded before any is used.
constexpr i32 LOADED_STEPS = KNOWN_IS_BF16 ? 2 : 1;

// Computes the transpose of `grads` times `inputs`, and the column sums of `grads`, with a block
// for each job. Its warps take the rows in turn. Nothing is read twice, so nothing is staged.
FXBT_KERNEL void weight_gradients(PassDims size, const GradientJob* jobs) {
  const GradientJob job = jobs[blockIdx.x];
  const i32 warp = threadIdx.x / 32;
  using Outputs = Rows<GRADIENT_TILE>;
  const i32 rows = i32(job.rows), quad = quad_index(), columns = i32(job.input_columns);
  const i32 grad_stride = i32(job.grad_row_stride), input_stride = i32(job.input_row_stride);
  const bool has_grads = quad * PACK < job.grad_columns,
             has_inputs = Outputs::lent_column() < columns;
  const Element* grads = reinterpret_cast<const Element*>(job.grads) + quad * job.grad_pack_stride;
  const Element* inputs = reinterpret_cast<const Element*>(job.inputs) + Outputs::lent_column();

  // A quad has a pack of the matrix's rows, and each Outputs has two of those.
  Outputs outputs[PACK / 2];
  Pack sums{}, repeated_sums{};
  struct Step {
    StoredPack grads[2], inputs[2];
  };
  auto loaded = [&](i32 index) {
    Step step;
#pragma unroll
    for (i32 r = 0; r < 2; ++r) {
      const i64 row = 8 * (index * GRADIENT_WARPS + warp) + 4 * r + place_in_quad();
      step.grads[r] = load_stored_if(has_grads && row < rows, grads + row * grad_stride);
      step.inputs[r] = load_stored_if(has_inputs && row < rows, inputs + row * input_stride);
    }
    return step;
  };
  Step steps[LOADED_STEPS];
#pragma unroll
  for (i32 ahead = 0; ahead < LOADED_STEPS; ++ahead) steps[ahead] = loaded(ahead);
#pragma unroll 1
  for (i32 first = 0; 8 * GRADIENT_WARPS * first < rows; first += LOADED_STEPS)
#pragma unroll
    for (i32 ahead = 0; ahead < LOADED_STEPS; ++ahead) {
      const Step step = steps[ahead];
      steps[ahead] = loaded(first + LOADED_STEPS + ahead);
      auto factors = [&](i32 i) { return across(step.grads[0], step.grads[1], i); };
#pragma unroll
      for (i32 i = 0; i < PACK; i += 2)
        multiply_add(factors(i), factors(i + 1), pair_of(1.0f, 1.0f),
                     Sums{sums.values[i], repeated_sums.values[i], sums.values[i + 1],
                          repeated_sums.values[i + 1]});
#pragma unroll
      for (i32 i = 0; i < PACK; i += 2)
        outputs[i / 2].add_packs(factors(i), factors(i + 1), step.inputs[0], step.inputs[1], 0);
    }

  // Each warp adds up a quarter of the matrix's rows, in the order of the warps.
  __shared__ float4 passed[GRADIENT_WARPS][GRADIENT_WARPS][2][32];
  auto combined = [&](auto pack_for) {
    const i32 lane = threadIdx.x % 32;
#pragma unroll
    for (i32 owner = 0; owner < GRADIENT_WARPS; ++owner) {
      const Pack x = pack_for(owner);
      passed[owner][warp][0][lane] = float4{x[0], x[1], x[2], x[3]};
      passed[owner][warp][1][lane] = float4{x[4], x[5], x[6], x[7]};
    }
    __syncthreads();
    Pack sum{};
#pragma unroll
    for (i32 giver = 0; giver < GRADIENT_WARPS; ++giver) {
      const float4 a = passed[warp][giver][0][lane], b = passed[warp][giver][1][lane];
      sum = sum + Pack{{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
    }
    __syncthreads();
    return sum;
  };
  if (job.sums != 0) {
    const Pack sum = combined([&](i32) { return sums; });
    if (has_grads && warp == 0 && place_in_quad() == 0)
      store(reinterpret_cast<Element*>(job.sums) + quad * PACK, sum);
  }
  if (columns == 0) return;
  Element* matrix =
      reinterpret_cast<Element*>(job.matrix) + (quad * PACK + 2 * warp) * input_stride;
  Outputs::each([&](i32 r, i32 chunk, i32 at) {
    const Pack sum = combined([&](i32 owner) { return outputs[owner].packs[r][chunk]; });
    if (has_grads && at < columns) store(matrix + r * input_stride + at, sum);
  });
}
