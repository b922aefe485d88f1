// How the flat parameters of a fused update map to the weights that a pass multiplies by (its
// operands) and back, and the settings of Adam.
#pragma once
#include "common.h"

// Some rows of one parameter, which one team of threads works on. A vector is a matrix of one
// column. An offset of -1 means that the parameter has no such part.
struct ParameterTile {
  i64 first_row, rows, columns;
  i64 mean, sigma;              // in the parameters
  i64 row_noise, column_noise;  // in the noise
  i64 is_dueling;  // if so, `rows` are atoms: of the value, and of each action's advantage
  i64 is_operand;  // whether it is drawn among the matrices or the f32 vectors
  i64 drawn, copy_stride, row_stride;
  // Its gradient is the sum of `folds` times `slices` matrices, which have the same row stride.
  i64 operand_gradients, slices, slice_stride, folds, fold_stride;
};

// The length of training, and where the learning rate and the priorities' beta start.
struct Schedule {
  i64 updates;
  f64 learning_rate, first_beta;
};

// Adam's values for one update.
struct AdamStep {
  f32 learning_rate;
  f32 step_size, deviation_scale;  // with Adam's corrections for its start from zero
};
