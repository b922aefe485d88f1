// The kernels that gain from wide vectors. CMake builds this once for each instruction set, as
// separate modules so that the linker cannot mix their code.
#include "binding.h"
#include "experienced.cu"
#include "gemm_cpu.h"
#include "layers.cu"
#include "loss.cu"
#include "optimiser.cu"

template <class T> using Stack = nb::ndarray<T, nb::ndim<3>, nb::device::cpu>;

template <class T> static Matrices<T> matrices(const Stack<T>& stack) {
  return {stack.data(), stack.stride(0), stack.stride(1), stack.stride(2)};
}

static void multiply_stacks(Stack<const f32> left, Stack<const f32> right, bool adds,
                            Stack<f32> out) {
  if (left.shape(0) != out.shape(0) || right.shape(0) != out.shape(0) ||
      left.shape(1) != out.shape(1) || left.shape(2) != right.shape(1) ||
      right.shape(2) != out.shape(2) || out.stride(2) != 1)
    throw nb::value_error("these matrices do not fit together");
  nb::gil_scoped_release release;
  multiply(matrices(left), matrices(right), out.shape(0), out.shape(1), left.shape(2), out.shape(2),
           adds, matrices(out));
}

#define MODULE(name) NB_MODULE(name, module)

MODULE(MODULE_NAME) {
  KERNEL(add_held_level);
  KERNEL(add_held_level_backward);
  KERNEL(descend_logits);
  KERNEL(descend_taken);
  KERNEL(draw_weights);
  KERNEL(gather_gradients);
  KERNEL(gather_inputs);
  KERNEL(gather_places);
  KERNEL(mean_values);
  KERNEL(next_distributions);
  KERNEL(norm_rows);
  KERNEL(norm_rows_backward);
  KERNEL(schedule_updates);
  KERNEL(sample_stats);
  KERNEL(shrink_columns);
  KERNEL(spread_levels);
  KERNEL(spread_levels_backward);
  KERNEL(standardise_inputs);
  KERNEL(step_parameters);
  KERNEL(reduce_sample_stats);
  KERNEL(taken_stats);
  module.def("multiply", multiply_stacks, unconverted<void>(), unconverted<void>(),
             unconverted<void>(), unconverted<void>());
  bind_native(module);
}
