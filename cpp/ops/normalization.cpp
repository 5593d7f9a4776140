#include "ops/builder.h"

namespace mpsnn {
namespace {

using Statistics = Normalization::Statistics;

MeanAndVariance moments(Value x, const Shape& outer_reduced_inner, const Shape& result) {
  const Value flat = reshape(x, outer_reduced_inner);
  const std::vector<Value> both = x.builder->add_with_results(Moments{}, {&flat, 1});
  return {reshape(both[0], result), reshape(both[1], result)};
}

/// Gives each channel of (N, 1, 1, C) the mean over its group.
Value group_mean(Value per_channel, int64_t groups) {
  const Shape shape = per_channel.shape(), split{shape[0], groups, shape[3] / groups};
  if (groups == shape[3]) return per_channel;
  return reshape(broadcast_to(mean(reshape(per_channel, split), last_axis(split)), split), shape);
}

/// The statistics of a normalization, shaped to broadcast against its source.
MeanAndVariance statistics_of(const Normalization& op, Values operands) {
  const Value x = operands[0];
  const Shape shape = x.shape();
  switch (op.statistics) {
    case Statistics::stored: return {operands[3], operands[4]};
    case Statistics::batch: return batch_statistics(x);
    case Statistics::pixel: return moments(x, {shape.with(-1, 1).elements(), shape[-1], 1}, shape.with(-1, 1));
    case Statistics::group: break;
  }
  // A group's variance is the mean variance of its channels plus the variance of their means.
  const auto channel = moments(x, {shape[0], shape[1] * shape[2], shape[3]}, reduced(shape, pixel_axes));
  if (op.groups == shape[3]) return channel;
  const Value mean = group_mean(channel.mean, op.groups), offset = channel.mean - mean;
  return {mean, group_mean(multiply_add(offset, offset, channel.variance), op.groups)};
}

WindowAxis centred(int64_t size, int64_t taps) {
  return {
      .source = size, .result = size, .taps = taps, .before = taps / 2, .counted_before = taps, .counted_after = taps};
}

}  // namespace

MeanAndVariance batch_statistics(Value x) {
  const Shape shape = x.shape();
  return moments(x, {1, shape.with(-1, 1).elements(), shape[-1]}, {shape[-1]});
}

Value Normalization::decompose(Values operands) const {
  const Value x = operands[0], gamma = operands[1], beta = operands[2];
  const auto [mean, variance] = statistics_of(*this, operands);
  const Value inverse_deviation = 1 / sqrt(variance + epsilon);
  if (statistics == Statistics::pixel) return multiply_add((x - mean) * inverse_deviation, gamma, beta);
  const Value scale = gamma * inverse_deviation;
  // One step for stored statistics, which then folds into a convolution.
  if (statistics == Statistics::stored) return multiply_add(x, scale, beta - mean * scale);
  return multiply_add(x - mean, scale, beta);
}

Value Normalization::gradient(const Backward& backward) const {
  const Value g = backward.incoming, x = backward.operands[0], gamma = backward.operands[1];
  const auto [mean, variance] = statistics_of(*this, backward.operands);
  const Value inverse_deviation = 1 / sqrt(variance + epsilon), centred = x - mean;
  const Shape channels = gamma.shape();

  if (statistics == Statistics::pixel) {
    const Value unit = centred * inverse_deviation, scaled = g * gamma;
    if (backward.operand != 0) return sum_to(backward.operand == 1 ? g * unit : g, channels);
    const Axes axis = last_axis(x.shape());
    return (scaled - mpsnn::mean(scaled, axis) - unit * mpsnn::mean(scaled * unit, axis)) * inverse_deviation;
  }

  // All the gradients share these two sums, so the source is read once for them and once more for its own.
  const Value total = sum_to(g, mean.shape()), moment = sum_to(g * centred, mean.shape()) * inverse_deviation;
  const Value scale = gamma * inverse_deviation;
  switch (backward.operand) {
    case 1: return sum_to(moment, channels);
    case 2: return sum_to(total, channels);
    case 3: return -(total * scale);
    case 4: return moment * scale * inverse_deviation * -0.5;
  }
  if (statistics == Statistics::stored) return g * scale;
  const double count = static_cast<double>(x.shape().elements() / mean.shape().elements());
  const auto share = [&](Value per_channel) {
    const Value scaled = per_channel * scale * (-1 / count);
    return statistics == Statistics::group ? group_mean(scaled, groups) : scaled;
  };
  return multiply_add(g, scale, multiply_add(centred, share(moment) * inverse_deviation, share(total)));
}

Value local_mean(Value x, Pair size) {
  const Shape shape = x.shape();
  return add_step(Pooling{Pooling::Type::average, {centred(shape[1], size.height), centred(shape[2], size.width)}},
                  {x});
}

Value WindowNormalization::decompose(Values operands) const {
  const Value x = operands[0];
  const auto attenuation = [&](Value energy) { return map({Function::power, alpha, delta, -beta}, energy); };
  if (type == Type::spatial) return x * attenuation(local_mean(x * x, size));
  if (type == Type::cross_channel) {
    // With the channels as rows and the pixels as channels, the window slides over whole vectors.
    const Shape shape = x.shape(), planes{shape[0], shape[1] * shape[2], 1, shape[3]};
    const Value energy = local_mean(transpose(reshape(x * x, planes), {0, 3, 2, 1}), {size, 1});
    return x * attenuation(reshape(transpose(energy, {0, 3, 2, 1}), shape));
  }
  const Value mean = local_mean(x, size);
  // Rounding can take the variance of a flat region below zero.
  const Value variance = maximum(local_mean(x * x, size) - mean * mean, scalar(x, 0));
  return linear((x - mean * p0) * attenuation(variance), ps, pm);
}

}  // namespace mpsnn
