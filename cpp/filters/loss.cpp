#include <cfloat>
#include <cmath>

#include "filters/families.h"
#include "mpsnn/nodes/loss.h"

namespace mpsnn {
namespace {

constexpr std::string_view loss_names[] = {"mean_absolute_error",
                                           "mean_squared_error",
                                           "softmax_cross_entropy",
                                           "sigmoid_cross_entropy",
                                           "categorical_cross_entropy",
                                           "hinge",
                                           "huber",
                                           "cosine_distance",
                                           "log",
                                           "kullback_leibler_divergence"};
constexpr std::string_view reduction_names[] = {"none", "sum", "mean", "sum_by_non_zero_weights"};

/// `t * log(y)`, taken as zero where t is, in its value and in its gradient.
Value times_log(Value t, Value y) { return t * log(select(t, y, scalar(y, 1))); }

/// `total / count`, or zero if nothing counted.
Value per(Value total, Value count) { return total / select(count, count, scalar(count, 1)); }

/// The sum of `x` broadcast to `shape`, without making the broadcast.
Value broadcast_sum(Value x, const Shape& shape, Axes axes) {
  x = reshape(x, broadcast(x.shape(), Shape::filled(shape.rank(), 1)));
  return sum(x, axes) *
         static_cast<double>(reduced_count(shape, axes) / std::max<int64_t>(reduced_count(x.shape(), axes), 1));
}

struct ElementLoss {
  LossType type;
  float epsilon = 1e-7f, delta = 1;

  /// Cosine distance still lacks its leading 1, which belongs to the whole image.
  Value operator()(Value y, Value t) const {
    switch (type) {
      case LossType::mean_absolute_error: return abs(y - t);
      case LossType::mean_squared_error: return pow(y - t, 2);
      case LossType::softmax_cross_entropy: {
        // A class that is ruled out by a logit of -infinity costs nothing if it is not the label.
        const Value surprise = -add_step(Softmax{.logarithm = true}, {y});
        // The labels alone choose the branch, so that one MPSNNGraph can hold both passes.
        const Value bounded = stop_gradient(where(compare(surprise, Function::not_equal, INFINITY), surprise));
        return t * select(t, surprise, bounded);
      }
      case LossType::sigmoid_cross_entropy: return map({Function::soft_plus, 1, 1}, y) - y * t;
      case LossType::categorical_cross_entropy: return -times_log(t, y);
      case LossType::hinge: return map({Function::relu}, 1 - linear(t, 2, -1) * y);
      case LossType::huber: {
        const Value error = y - t, clipped = clamp(error, -delta, delta);
        return clipped * (error - clipped * 0.5);
      }
      case LossType::cosine_distance: return -(y * t);
      case LossType::log: return -(t * log(y + epsilon) + (1 - t) * log((1 - y) + epsilon));
      case LossType::kullback_leibler_divergence: break;
    }
    return times_log(t, t) - t * y;
  }
};

/// Logits from an imported model have two axes.
Value as_image(Site& site) {
  const Shape shape = site.source().shape();
  return shape.rank() == 2 ? reshape(site.source(), {shape[0], 1, 1, shape[1]}) : site.image();
}

/// Sources: predictions, labels, and optionally a weight for each element or each pixel.
struct Loss {
  ElementLoss element;
  ReductionType reduction;
  Axes axes;
  float weight;
  double smoothing = 0;
  std::optional<int64_t> classes, ignored;

  explicit Loss(Setup& setup)
      : element{setup.choice<LossType>("loss_type", loss_names)},
        reduction(setup.choice<ReductionType>("reduction", reduction_names, ReductionType::mean)),
        axes(setup.flag("reduce_across_batch", true) ? all_axes : all_axes & ~batch_axis),
        weight(setup.real("weight", 1)),
        ignored(setup.optional_integer("ignore_label", -max_extent)) {
    setup.expect_sources(2, 3);
    const LossType type = element.type;
    if (type == LossType::softmax_cross_entropy || type == LossType::sigmoid_cross_entropy) {
      smoothing = setup.number_in("label_smoothing", 0, 0, 1);
    }
    if (type == LossType::softmax_cross_entropy) classes = setup.optional_integer("number_of_classes");
    if (type == LossType::sigmoid_cross_entropy) classes = 2;
    if (type == LossType::log) element.epsilon = static_cast<float>(setup.number_in("epsilon", 1e-7, 0, 1));
    if (type == LossType::huber) element.delta = static_cast<float>(setup.number_in("delta", 1, FLT_MIN, FLT_MAX));
    std::optional<int64_t> channels = setup.known(0).channels;
    setup.per_channel("class_weights", {}, channels);
  }

  Value operator()(Site& site) const {
    const Value y = as_image(site);
    const Shape shape = y.shape();
    const bool is_softmax = element.type == LossType::softmax_cross_entropy;
    const auto [labels, are_indices] = site.labels(1, y, ignored);
    if (is_softmax && shape[3] == 1) fail("softmax over one channel is constant; use sigmoid_cross_entropy");
    Value t = are_indices ? compare(labels, Function::equal, indices_along(y, 3)) : labels;
    Value counted = ignored ? compare(labels, Function::not_equal, static_cast<float>(*ignored)) : scalar(y, 1);
    if (ignored && !are_indices) t = where(counted, t);

    Value weights = counted;
    if (site.has_parameter("class_weights")) {
      const Value class_weights = site.parameter("class_weights", {shape[3]});
      weights = weights * class_weights;
      // As in PyTorch, each pixel counts in the mean by the weight of its class.
      if (are_indices && is_softmax) counted = counted * sum(t * class_weights, channel_axis);
    }
    if (site.sources().size() == 3) weights = weights * site.per_pixel_or_element(2, y);
    t = linear(t, 1 - smoothing, smoothing / static_cast<double>(classes.value_or(shape[3])));

    const bool is_weighted = ignored || site.has_parameter("class_weights") || site.sources().size() == 3;
    Value losses = is_weighted ? element(y, t) * weights : element(y, t);
    Shape units = is_softmax && counted.shape() != shape ? shape.with(3, 1) : shape;
    if (element.type == LossType::cosine_distance) {
      losses = sum(losses, all_axes & ~batch_axis) + 1;
      units = losses.shape();
      counted = scalar(y, 1);
    }
    if (reduction == ReductionType::none) return losses * weight;
    const Value total = sum(losses, axes) * weight;
    if (reduction == ReductionType::sum) return total;
    if (reduction == ReductionType::sum_by_non_zero_weights) {
      counted = compare(weights, Function::not_equal, 0);
      units = shape;
    }
    return per(total, stop_gradient(broadcast_sum(counted, units, axes)));
  }
};

/// Each anchor has the channels x, y, width, height, confidence, then the classes. docs/training.md gives the formulas.
struct YoloLoss {
  Tensor anchors;
  ElementLoss xy, wh, confidence, classes;
  float scale_xy, scale_wh, scale_no_object, scale_object, scale_class, min_iou, max_iou;
  bool rescore;

  explicit YoloLoss(Setup& setup)
      : xy{setup.choice<LossType>("xy_loss", loss_names, LossType::mean_squared_error)},
        wh{setup.choice<LossType>("wh_loss", loss_names, LossType::huber)},
        confidence{setup.choice<LossType>("confidence_loss", loss_names, LossType::sigmoid_cross_entropy)},
        classes{setup.choice<LossType>("classes_loss", loss_names, LossType::softmax_cross_entropy)},
        scale_xy(setup.real("scale_xy", 10)),
        scale_wh(setup.real("scale_wh", 10)),
        scale_no_object(setup.real("scale_no_object", 5)),
        scale_object(setup.real("scale_object", 100)),
        scale_class(setup.real("scale_class", 2)),
        min_iou(setup.real("min_iou_for_object_presence", 0.7)),
        max_iou(setup.real("max_iou_for_object_absence", 0.3)),
        rescore(setup.flag("rescore", true)) {
    setup.expect_sources(2);
    const std::vector<double> sizes = setup.numbers("anchor_boxes");
    if (sizes.empty() || sizes.size() % 2 != 0 || std::ranges::min(sizes) <= 0) {
      fail("anchor_boxes must be positive (width, height) pairs, got ", setup.get("anchor_boxes"));
    }
    anchors = Tensor::copy_of(std::vector<float>(sizes.begin(), sizes.end()), {std::ssize(sizes) / 2, 2});
  }

  Value operator()(Site& site) const {
    const Shape shape = site.image().shape();
    const int64_t count = anchors.shape()[0], fields = shape[3] / count;
    if (shape[3] % count != 0 || fields < 6) {
      fail(count, " anchors need ", count, " * (5 + classes) channels, but ", site.source_name(), " has ", shape[3]);
    }
    const auto [labels, are_indices] = site.labels(1, site.image(), {});
    if (are_indices) fail("labels must be shaped like the predictions, ", shape, ", got class indices");
    const Shape boxes{shape[0], shape[1] * shape[2], count, fields};
    const Value y = reshape(site.image(), boxes), t = stop_gradient(reshape(labels, boxes));
    const auto part = [](Value x, int64_t first, int64_t size) { return slice(x, 3, first, size); };
    const auto area = [&](Value size) { return part(size, 0, 1) * part(size, 1, 1); };
    const auto iou = [&](Value common, Value first, Value second) {
      return area(common) / (area(first) + area(second) - area(common));
    };

    const Value anchor = reshape(site.builder().constant(anchors), {1, 1, count, 2});
    const Value centre = sigmoid(part(y, 0, 2)), true_centre = part(t, 0, 2), true_size = part(t, 2, 2);
    const Value fit = iou(minimum(anchor, true_size), anchor, true_size);
    const Value is_best = compare(fit, Function::equal, reduce(Combine::max, fit, column_axis));
    const Value object =
        compare(part(t, 4, 1), Function::equal, 1) * maximum(is_best, compare(fit, Function::greater, min_iou));
    const Value no_object = (1 - object) * compare(fit, Function::less, max_iou);
    const Value objects = sum(object, all_axes);

    Value target = object;
    if (rescore) {
      const Value size = anchor * exp(part(y, 2, 2));
      const Value common = minimum(centre + size * 0.5, true_centre + true_size * 0.5) -
                           maximum(centre - size * 0.5, true_centre - true_size * 0.5);
      target = stop_gradient(where(object, iou(map({Function::relu}, common), size, true_size)));
    }
    const auto over_objects = [&](Value losses) { return sum(object * losses, all_axes); };
    const Value confidence_weight = object * scale_object + no_object * scale_no_object;
    return over_objects(xy(centre, true_centre)) * scale_xy / (objects + 1e-4) +
           per(over_objects(wh(part(y, 2, 2), log(true_size / anchor + 1e-5))) * scale_wh, objects * 2) +
           sum(confidence_weight * confidence(part(y, 4, 1), target), all_axes) /
               static_cast<double>(shape.with(3, 1).elements()) +
           over_objects(classes(part(y, 5, fields - 5), part(t, 5, fields - 5))) * scale_class / (objects + 1e-4);
  }
};

/// As in MPS, a loss node's result is the gradient of its first source.
Filter loss_filter(Setup& setup, std::function<Value(Site&)> loss_of) {
  const auto resolve = [=](Site& site) {
    const Value loss = loss_of(site), predictions = site.source();
    site.set_loss(loss);
    return backpropagate(loss, broadcast_to(scalar(loss, 1), loss.shape()), {&predictions, 1})[0];
  };
  return {.resolve = resolve,
          .known = setup.known(0),
          .derivative = Filter::Derivative::own,
          .operands = setup.source_count(),
          .parameters = {"class_weights"}};
}

Filter forward_loss(Setup& setup) {
  return {.resolve = Loss(setup),
          .gradient_kind = "LossGradient",
          .operands = setup.source_count(),
          .full_precision = true,
          .parameters = {"class_weights"}};
}

/// The value of the loss node that is its source.
Filter loss_value(Setup& setup) {
  setup.expect_sources(1);
  if (setup.source(0).filter->derivative != Filter::Derivative::own) {
    fail("expected a loss node, got ", node_name(setup.source(0).description));
  }
  return {.resolve = [](Site& site) { return site.forward(0).loss; },
          .derivative = Filter::Derivative::none,
          .full_precision = true};
}

}  // namespace

void add_loss_kinds(Kinds& kinds) {
  kinds["Loss"] = [](Setup& setup) { return loss_filter(setup, Loss(setup)); };
  kinds["YOLOLoss"] = [](Setup& setup) { return loss_filter(setup, YoloLoss(setup)); };
  kinds["ForwardLoss"] = forward_loss;
  kinds["LossValue"] = loss_value;
}

}  // namespace mpsnn
