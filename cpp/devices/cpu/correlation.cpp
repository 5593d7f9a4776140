#include "devices/cpu/correlation.h"

namespace mpsnn::cpu {

Correlation Correlation::of(const Window& window, int64_t images, int64_t groups, int64_t inputs, int64_t outputs) {
  const int64_t per_output = window.taps() * inputs, width = window.columns.result;
  return {window,
          images,
          groups,
          inputs,
          outputs,
          {0, outputs * per_output, per_output, window.columns.taps * inputs, inputs, 1},
          {0, window.rows.result * width, width, 1}};
}

void pack_panel(const Kernels& kernels, const Correlation& problem, Weights weights, int64_t group,
                const Panels& panels, int64_t panel, int64_t first_input, int64_t count, float* packed) {
  const auto& steps = problem.weights;
  const int64_t first = panels.start(panel), size = panels.size(panel), pitch = panels.padded_size(panel);
  const int64_t columns = problem.window.columns.taps, taps = problem.window.taps();
  float* const corner =
      weights.values + steps.offset + group * steps.group + first * steps.output + first_input * steps.input;
  if (steps.column == count * steps.input && steps.row == columns * steps.column) {
    kernels.copy({corner, steps.input, steps.output}, {packed, pitch, 1}, taps * count, size);
  } else {
    for (int64_t tap = 0; tap < taps; ++tap) {
      kernels.copy({corner + tap / columns * steps.row + tap % columns * steps.column, steps.input, steps.output},
                   {packed + tap * count * pitch, pitch, 1}, count, size);
    }
  }
  float zero = 0;
  if (pitch > size) kernels.copy({&zero, 0, 0}, {packed + size, pitch, 1}, taps * count, pitch - size);
  for (float* row = packed; weights.scale && row < packed + taps * count * pitch; row += pitch) {
    kernels[Function::multiply]({}, row, weights.scale + group * problem.outputs + first, nullptr, row, size);
  }
}

}  // namespace mpsnn::cpu
