// Winograd's transforms, generated from their interpolation points: 0, some pairs +p and -p, and infinity.
//
// With M(x) the product of (x - p) over the finite points,
//   the source goes to point p by the coefficients of M(x) / (x - p), and to infinity by those of M(x);
//   the weights go to p as their polynomial's value at p, over the value of M(x) / (x - p) there;
//   result i is the sum of p^i times the product at p, and the last result adds the product at infinity.
// The two points of a pair share their even and their odd terms, which halves the work.

#include "devices/cpu/kernels/activation.h"

namespace mpsnn::cpu::MPSNN_ISA {
namespace {

template <int Points>
struct Coefficients {
  static constexpr int pairs = Points / 2 - 1;
  /// powers[pair][i] is p^i.
  float powers[pairs][Points] = {};
  /// The coefficients in x^2 of the product of (x^2 - q^2): over all other pairs, and last, over all.
  float products[pairs + 1][pairs + 1] = {};
  /// For the weights: 1 over the value of M(x) / (x - p), at each pair and, last, at zero.
  float scales[pairs + 1] = {};

  constexpr Coefficients() {
    // Points near 1 and near each other's reciprocals keep the rounding error smallest.
    constexpr double choices[3][3] = {{1}, {0.625, 1.5}, {1, 0.5, 2}};
    const double* const points = choices[pairs - 1];
    for (int pair = 0; pair <= pairs; ++pair) {
      const double point = pair < pairs ? points[pair] : 0;
      double product[pairs + 1] = {1}, value = pair < pairs ? 2 * point * point : 1;
      for (int other = 0; other < pairs; ++other) {
        if (other == pair) continue;
        const double square = points[other] * points[other];
        for (int degree = pairs; degree >= 0; --degree)
          product[degree] = (degree > 0 ? product[degree - 1] : 0) - square * product[degree];
        value *= point * point - square;
      }
      for (int degree = 0; degree <= pairs; ++degree) products[pair][degree] = static_cast<float>(product[degree]);
      scales[pair] = static_cast<float>(1 / value);
      double power = 1;
      for (int exponent = 0; pair < pairs && exponent < Points; ++exponent, power *= point)
        powers[pair][exponent] = static_cast<float>(power);
    }
  }
};

template <int Points>
constexpr Coefficients<Points> coefficients;

/// The factor is a constant once loops are unrolled, so a factor of 1 costs no multiplication.
MPSNN_INLINE Vector add_scaled(Vector sum, float factor, Vector term) {
  return factor == 1 ? sum + term : factor == -1 ? sum - term : xsimd::fma(Vector(factor), term, sum);
}
MPSNN_INLINE Vector scaled(float factor, Vector term) { return factor == 1 ? term : Vector(factor) * term; }

// The three one-dimensional transforms. Points are ordered 0, +p, -p, ..., infinity.

template <int Points>
struct FromSource {
  static constexpr int inputs = Points, outputs = Points;

  MPSNN_INLINE static void apply(const Vector (&pixels)[inputs], Vector (&points)[outputs]) {
    constexpr auto& known = coefficients<Points>;
    // Every product is monic, so its leading term needs no multiplication.
    const auto dot = [&](int product, int degree, int first) MPSNN_LAMBDA {
      Vector sum = pixels[first + 2 * degree];
      MPSNN_UNROLL
      for (int term = 0; term < degree; ++term)
        sum = add_scaled(sum, known.products[product][term], pixels[first + 2 * term]);
      return sum;
    };
    points[0] = dot(known.pairs, known.pairs, 0);
    points[Points - 1] = dot(known.pairs, known.pairs, 1);
    MPSNN_UNROLL
    for (int pair = 0; pair < known.pairs; ++pair) {
      const Vector odd = dot(pair, known.pairs - 1, 1), even = dot(pair, known.pairs - 1, 2);
      points[2 * pair + 1] = add_scaled(even, known.powers[pair][1], odd);
      points[2 * pair + 2] = add_scaled(even, -known.powers[pair][1], odd);
    }
  }
};

/// The values at the points of a polynomial with `Terms` coefficients, scaled as weights are or not.
template <int Points, int Terms, bool Scaled>
struct Evaluate {
  static constexpr int inputs = Terms, outputs = Points;

  MPSNN_INLINE static void apply(const Vector (&terms)[inputs], Vector (&points)[outputs]) {
    constexpr auto& known = coefficients<Points>;
    points[0] = scaled(Scaled ? known.scales[known.pairs] : 1, terms[0]);
    points[Points - 1] = terms[Terms - 1];
    MPSNN_UNROLL
    for (int pair = 0; pair < known.pairs; ++pair) {
      const float scale = Scaled ? known.scales[pair] : 1;
      Vector halves[2] = {scaled(scale, terms[0]), scaled(scale * known.powers[pair][1], terms[1])};
      MPSNN_UNROLL
      for (int term = 2; term < Terms; ++term)
        halves[term % 2] = add_scaled(halves[term % 2], scale * known.powers[pair][term], terms[term]);
      points[2 * pair + 1] = halves[0] + halves[1];
      points[2 * pair + 2] = halves[0] - halves[1];
    }
  }
};

/// The adjoint of Evaluate.
template <int Points, int Terms, bool Scaled>
struct Collect {
  static constexpr int inputs = Points, outputs = Terms;

  MPSNN_INLINE static void apply(const Vector (&points)[inputs], Vector (&terms)[outputs]) {
    constexpr auto& known = coefficients<Points>;
    terms[0] = scaled(Scaled ? known.scales[known.pairs] : 1, points[0]);
    terms[Terms - 1] = points[Points - 1];
    MPSNN_UNROLL
    for (int pair = 0; pair < known.pairs; ++pair) {
      const Vector halves[2] = {points[2 * pair + 1] + points[2 * pair + 2],
                                points[2 * pair + 1] - points[2 * pair + 2]};
      MPSNN_UNROLL
      for (int term = 0; term < Terms; ++term) {
        const float factor = (Scaled ? known.scales[pair] : 1) * known.powers[pair][term];
        const bool is_first = pair == 0 && term > 0 && term < Terms - 1;
        terms[term] = is_first ? scaled(factor, halves[term % 2]) : add_scaled(terms[term], factor, halves[term % 2]);
      }
    }
  }
};

/// Applies a transform down the columns of a tile and then along its rows. `read(index)` gives an input, and
/// `write(row, outputs)` takes a row of outputs.
template <class Transform, class Read, class Write>
MPSNN_INLINE void transform_tile(const Read& read, const Write& write) {
  constexpr int inputs = Transform::inputs, outputs = Transform::outputs;
  Vector half_done[outputs][inputs];
  for (int column = 0; column < inputs; ++column) {
    Vector before[inputs], after[outputs];
    MPSNN_UNROLL
    for (int row = 0; row < inputs; ++row) before[row] = read(row * inputs + column);
    Transform::apply(before, after);
    MPSNN_UNROLL
    for (int row = 0; row < outputs; ++row) half_done[row][column] = after[row];
  }
  for (int row = 0; row < outputs; ++row) {
    Vector after[outputs];
    Transform::apply(half_done[row], after);
    write(row, after);
  }
}

template <int Count>
MPSNN_INLINE void store_points(const Vector (&values)[Count], int row, float* points, int64_t point_step) {
  MPSNN_UNROLL
  for (int column = 0; column < Count; ++column) store(points + (row * Count + column) * point_step, values[column]);
}

template <class Transform>
void transform_pixels(const float* const* pixels, int64_t channels, float* points, int64_t point_step) {
  for_each_vector(channels, [&](int64_t channel, auto access) MPSNN_LAMBDA {
    transform_tile<Transform>([&](int pixel) MPSNN_LAMBDA { return access.load(pixels[pixel] + channel); },
                              [&](int row, const auto& values)
                                  MPSNN_LAMBDA { store_points(values, row, points + channel, point_step); });
  });
}

template <int Points, int Taps>
void transform_weights(const float* weights, int64_t tap_step, int64_t count, float* points, int64_t point_step) {
  for (int64_t index = 0; index < count; index += lanes) {
    transform_tile<Evaluate<Points, Taps, true>>(
        [&](int tap) MPSNN_LAMBDA { return load(weights + tap * tap_step + index); },
        [&](int row, const auto& values) MPSNN_LAMBDA { store_points(values, row, points + index, point_step); });
  }
}

template <int Points, int Taps>
void restore_weights(const float* points, int64_t point_step, int64_t channels, Rows taps) {
  for_each_part(channels, [&](int64_t channel, Part access) MPSNN_LAMBDA {
    transform_tile<Collect<Points, Taps, true>>(
        [&](int point) MPSNN_LAMBDA { return load(points + point * point_step + channel); },
        [&](int row, const auto& values) MPSNN_LAMBDA {
          MPSNN_UNROLL
          for (int column = 0; column < Taps; ++column)
            access.store(taps[row * Taps + column] + channel, values[column]);
        });
  });
}

template <int Points, int Outputs>
bool transform_result(const float* points, int64_t point_step, int64_t channels, const int64_t* pixels,
                      const Destination& given) {
  const Destination destination = given;
  // Every point reaches the first or the last result of some row, and only a finite value times zero is zero.
  Vector poison(0.0f);
  for_each_vector(channels, [&](int64_t channel, auto access) MPSNN_LAMBDA {
    const Vector bias = destination.bias ? access.load(destination.bias + channel) : Vector(0.0f);
    const auto write = [&](int row, Vector(&values)[Outputs]) MPSNN_LAMBDA {
      const int64_t* const places = pixels + row * Outputs;
      poison += (values[0] + values[Outputs - 1]) * Vector(0.0f);
      MPSNN_UNROLL
      for (int column = 0; column < Outputs; ++column) {
        values[column] += bias;
        if (destination.addend.data && places[column] >= 0)
          values[column] += access.load(destination.addend[places[column]] + channel);
      }
      rectify(values, destination.activation);
      MPSNN_UNROLL
      for (int column = 0; column < Outputs; ++column) {
        if (places[column] >= 0) access.store(destination.result[places[column]] + channel, values[column]);
      }
    };
    transform_tile<Collect<Points, Outputs, false>>(
        [&](int point) MPSNN_LAMBDA { return load(points + point * point_step + channel); }, write);
  });
  if (needs_second_pass(destination.activation)) finish_activation(given, pixels, Outputs * Outputs, channels);
  return xsimd::all(poison == poison);
}

template <int Outputs, int Taps, int Points = Outputs + Taps - 1>
constexpr WinogradKernels algorithm{Outputs,
                                    Taps,
                                    transform_pixels<FromSource<Points>>,
                                    transform_weights<Points, Taps>,
                                    transform_result<Points, Outputs>,
                                    transform_pixels<Evaluate<Points, Outputs, false>>,
                                    restore_weights<Points, Taps>};

}  // namespace

void add_winograd_kernels(Kernels& kernels) {
  static constexpr WinogradKernels all[] = {algorithm<5, 2>, algorithm<7, 2>, algorithm<2, 3>, algorithm<4, 3>,
                                            algorithm<6, 3>, algorithm<5, 4>, algorithm<2, 5>, algorithm<4, 5>};
  static_assert(sizeof(all) == sizeof(kernels.winograd));
  std::memcpy(kernels.winograd, all, sizeof(all));
}

}  // namespace mpsnn::cpu::MPSNN_ISA
