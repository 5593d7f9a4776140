#include "training/optimizer.h"

#include <cfloat>
#include <cmath>

#include "core/attribute_reader.h"
#include "core/text.h"
#include "ops/builder.h"

namespace mpsnn {
namespace {

constexpr std::string_view regularization_names[] = {"none", "l1", "l2"};
constexpr std::string_view optimizer_names[] = {"SGD", "RMSProp", "Adam"};
constexpr double below_one = 1 - DBL_EPSILON;

Value prepared(const GradientOptions& options, Value weights, Value gradient) {
  gradient =
      clamp(gradient, static_cast<float>(options.gradient_clip_min), static_cast<float>(options.gradient_clip_max)) *
      options.gradient_rescale;
  if (options.regularization_type == Regularization::none) return gradient;
  const Value penalty = options.regularization_type == Regularization::l1 ? sign(weights) : weights;
  return multiply_add(penalty, scalar(weights, static_cast<float>(options.regularization_scale)), gradient);
}

Value decayed(Value average, Value sample, double decay) {
  return multiply_add(average, scalar(average, static_cast<float>(decay)), sample * (1 - decay));
}

/// The amount to take from the weights.
Value descent(const SGD& sgd, Value g, std::span<Value> moments, Value rate) {
  if (sgd.momentum == 0) return g * rate;
  const Value momentum = scalar(g, static_cast<float>(sgd.momentum));
  // Unlike PyTorch's, MPS's plain momentum holds the learning rate inside the velocity.
  if (!sgd.nesterov) return moments[0] = multiply_add(moments[0], momentum, g * rate);
  moments[0] = multiply_add(moments[0], momentum, g);
  return multiply_add(moments[0], momentum, g) * rate;
}

Value descent(const RMSProp& rms, Value g, std::span<Value> moments, Value rate) {
  moments[0] = decayed(moments[0], g * g, rms.decay);
  return g * rate / (sqrt(moments[0]) + rms.epsilon);
}

Value descent(const Adam& adam, Value g, std::span<Value> moments, Value rate) {
  moments[0] = decayed(moments[0], g, adam.beta1);
  moments[1] = decayed(moments[1], g * g, adam.beta2);
  if (adam.amsgrad) moments[2] = maximum(moments[2], moments[1]);
  return moments[0] * rate / (sqrt(moments.back()) + adam.epsilon);
}

Attributes own_attributes(const SGD& sgd) { return {{"momentum", sgd.momentum}, {"nesterov", sgd.nesterov}}; }
Attributes own_attributes(const RMSProp& rms) { return {{"decay", rms.decay}, {"epsilon", rms.epsilon}}; }
Attributes own_attributes(const Adam& adam) {
  return {{"beta1", adam.beta1}, {"beta2", adam.beta2}, {"epsilon", adam.epsilon}, {"amsgrad", adam.amsgrad}};
}

GradientOptions read_gradient_options(AttributeReader& read) {
  const GradientOptions defaults;
  const double least = read.number("gradient_clip_min", defaults.gradient_clip_min);
  return {least, read.number_in("gradient_clip_max", defaults.gradient_clip_max, least, INFINITY),
          read.number_in("gradient_rescale", defaults.gradient_rescale, -FLT_MAX, FLT_MAX),
          read.choice<Regularization>("regularization_type", regularization_names, Regularization::none),
          read.number_in("regularization_scale", defaults.regularization_scale, 0, FLT_MAX)};
}

Optimizer read_optimizer(AttributeReader& read, size_t kind) {
  const double rate = read.number_in("learning_rate", SGD{}.learning_rate, 0, FLT_MAX);
  const auto fraction = [&](const char* key, double fallback) { return read.number_in(key, fallback, 0, below_one); };
  const auto epsilon = [&] { return read.number_in("epsilon", Adam{}.epsilon, FLT_MIN, FLT_MAX); };
  const GradientOptions gradient = read_gradient_options(read);
  if (kind == 0) return SGD{rate, fraction("momentum", SGD{}.momentum), read.flag("nesterov", false), gradient};
  if (kind == 1) return RMSProp{rate, fraction("decay", RMSProp{}.decay), epsilon(), gradient};
  return Adam{rate,      fraction("beta1", Adam{}.beta1), fraction("beta2", Adam{}.beta2),
              epsilon(), read.flag("amsgrad", false),     gradient};
}

}  // namespace

Attributes encode(const Optimizer& optimizer) {
  return std::visit(
      [&](const auto& typed) {
        const GradientOptions& gradient = typed.gradient;
        Attributes data = own_attributes(typed);
        data.insert(
            {{"kind", std::string(optimizer_names[optimizer.index()])},
             {"learning_rate", typed.learning_rate},
             {"gradient_clip_min", gradient.gradient_clip_min},
             {"gradient_clip_max", gradient.gradient_clip_max},
             {"gradient_rescale", gradient.gradient_rescale},
             {"regularization_type", std::string(regularization_names[static_cast<int>(gradient.regularization_type)])},
             {"regularization_scale", gradient.regularization_scale}});
        return data;
      },
      optimizer);
}

Optimizer decode_optimizer(Attributes data) {
  AttributeReader read(data);
  const auto kind = read.choice<size_t>("kind", optimizer_names);
  return blaming([&] { return optimizer_names[kind]; },
                 [&] {
                   const Optimizer optimizer = read_optimizer(read, kind);
                   read.finish();
                   return optimizer;
                 });
}

size_t moment_count(const Optimizer& optimizer) {
  if (const auto* sgd = std::get_if<SGD>(&optimizer)) return sgd->momentum != 0;
  if (const auto* adam = std::get_if<Adam>(&optimizer)) return adam->amsgrad ? 3 : 2;
  return 1;
}

float step_size(const Optimizer& optimizer, int64_t steps) {
  double rate = std::visit([](const auto& typed) { return typed.learning_rate; }, optimizer);
  if (const auto* adam = std::get_if<Adam>(&optimizer)) {
    const auto time = static_cast<double>(steps + 1);
    rate *= std::sqrt(1 - std::pow(adam->beta2, time)) / (1 - std::pow(adam->beta1, time));
  }
  return static_cast<float>(rate);
}

Value update(const Optimizer& optimizer, Value weights, Value gradient, std::span<Value> moments, Value step_size) {
  return std::visit(
      [&](const auto& typed) {
        return weights - descent(typed, prepared(typed.gradient, weights, gradient), moments, step_size);
      },
      optimizer);
}

}  // namespace mpsnn
