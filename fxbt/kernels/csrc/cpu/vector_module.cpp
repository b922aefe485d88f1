// The kernels that gain from wide vectors. CMake builds this once for each instruction set, as
// separate modules so that the linker cannot mix their code.
#include "binding.h"
#include "layers.cu"
#include "loss.cu"
#include "parameters.cu"

#define MODULE(name) NB_MODULE(name, module)

MODULE(MODULE_NAME) {
  KERNEL(descend_logits);
  KERNEL(draw_weights);
  KERNEL(gather_gradients);
  KERNEL(gather_inputs);
  KERNEL(mean_values);
  KERNEL(next_distributions);
  KERNEL(norm_rows);
  KERNEL(norm_rows_backward);
  KERNEL(plan_updates);
  KERNEL(review_samples);
  KERNEL(shrink_columns);
  KERNEL(spread_levels);
  KERNEL(spread_levels_backward);
  KERNEL(standardise_inputs);
  KERNEL(step_parameters);
  KERNEL(sum_reviews);
  bind_native(module);
}
