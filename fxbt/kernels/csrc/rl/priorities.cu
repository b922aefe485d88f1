// The CUDA entry points of prioritised sampling. priorities.h explains the scheme.
#include "priorities.h"

FXBT_FN i64 warp_running_sum(i64 value) {
  for (i32 reach = 1; reach < 32; reach *= 2) {
    const i64 earlier = __shfl_up_sync(~0u, value, reach);
    if (threadIdx.x % 32 >= reach) value += earlier;
  }
  return value;
}

// Inclusive sum over a block of GROUP_TILES threads, which is 32 warps.
FXBT_FN i64 block_running_sum(i64 value, i64& block_total) {
  __shared__ i64 warp_ends[32];
  const i32 lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  value = warp_running_sum(value);
  if (lane == 31) warp_ends[warp] = value;
  __syncthreads();
  if (warp == 0) warp_ends[lane] = warp_running_sum(warp_ends[lane]);
  __syncthreads();
  block_total = warp_ends[31];
  if (warp > 0) value += warp_ends[warp - 1];
  __syncthreads();
  return value;
}

// Computes running sums of the tiles within each group. One block for each group. Leaves each
// group's own total in `group_ends`.
FXBT_KERNEL void scan_tiles(const i64* tile_sums, i64 tiles, i64* tile_ends, i64* group_ends) {
  const i64 tile = thread_index();
  i64 total;
  const i64 end = block_running_sum(tile < tiles ? tile_sums[tile] : 0, total);
  if (tile < tiles) tile_ends[tile] = end;
  if (threadIdx.x == 0) group_ends[blockIdx.x] = total;
}

// One block turns the groups' totals into running sums. One pass covers 67M slots.
FXBT_KERNEL void scan_groups(i64 groups, i64* group_ends) {
  i64 carried = 0;
  for (i64 first = 0; first < groups; first += GROUP_TILES) {
    const i64 group = first + threadIdx.x;
    i64 total;
    const i64 end = block_running_sum(group < groups ? group_ends[group] : 0, total);
    if (group < groups) group_ends[group] = carried + end;
    carried += total;
  }
}

FXBT_KERNEL void draw_slots(const i32* priorities, const i64* tile_ends, i64 tiles,
                            const i64* group_ends, i64 seed, const i64* update, i64 batch,
                            i64* slots) {
  const i64 index = thread_index();
  if (index < batch)
    slots[index] = draw_slot(index, batch, seed, *update, priorities, tile_ends, tiles, group_ends);
}

// Computes the importance weights. One block, because every weight depends on the lowest priority
// drawn.
FXBT_KERNEL void weigh_draws(const i32* priorities, const i64* slots, i64 batch, const f32* beta,
                             f32* weights) {
  __shared__ i32 lowest;
  if (threadIdx.x == 0) lowest = priorities[slots[0]];
  __syncthreads();
  i32 own = priorities[slots[0]];
  for (i64 i = threadIdx.x; i < batch; i += blockDim.x) own = smaller(own, priorities[slots[i]]);
  for (i32 reach = 16; reach != 0; reach /= 2) own = smaller(own, __shfl_xor_sync(~0u, own, reach));
  if (threadIdx.x % 32 == 0) atomicMin(&lowest, own);
  __syncthreads();
  for (i64 i = threadIdx.x; i < batch; i += blockDim.x)
    weights[i] = importance_weight(priorities[slots[i]], lowest, *beta);
}

// Sets the drawn slots' priorities from their errors, and counts invalid errors in `refused`.
FXBT_KERNEL void update_priorities(const i64* slots, const f32* errors, i64 batch, f32 exponent,
                                   i32* priorities, i64* tile_sums, i64* refused) {
  const i64 index = thread_index();
  if (index >= batch) return;
  if (!is_valid_error(errors[index])) {
    atomicAdd(reinterpret_cast<u64*>(refused), 1ULL);
  } else if (is_last_draw_of_slot(slots, index, batch)) {
    const i32 priority = priority_of(errors[index], exponent);
    const i64 change = i64(priority) - atomicExch(priorities + slots[index], priority);
    atomicAdd(reinterpret_cast<u64*>(tile_sums + slots[index] / TILE_SLOTS), u64(change));
  }
}
