#pragma once

#include "mpsnn/nodes/arguments.h"

namespace mpsnn {

enum class LossType {
  mean_absolute_error,
  mean_squared_error,
  softmax_cross_entropy,
  sigmoid_cross_entropy,
  categorical_cross_entropy,
  hinge,
  huber,
  cosine_distance,
  log,
  kullback_leibler_divergence,
};

enum class ReductionType { none, sum, mean, sum_by_non_zero_weights };

/// MPSCNNLossDescriptor. An option that the loss type does not have is refused.
struct LossOptions {
  /// An image with a weight for each pixel or element.
  std::optional<ImageNode> weights = {};
  std::optional<Parameter> class_weights = {};
  ReductionType reduction = ReductionType::mean;
  /// False gives one loss for each image.
  bool reduce_across_batch = true;
  double weight = 1;
  std::optional<int64_t> ignore_label = {};
  std::optional<double> label_smoothing = {};
  /// What label smoothing divides by. Left out, the channel count.
  std::optional<int64_t> number_of_classes = {};
  std::optional<double> epsilon = {}, delta = {};
  std::string label = {};
};

namespace detail {

inline NodeDescription describe_loss(const char* kind, const ImageNode& source, const ImageNode& labels, LossType type,
                                     const LossOptions& options) {
  return {.kind = kind,
          .sources = options.weights ? std::vector{source, labels, *options.weights} : std::vector{source, labels},
          .attributes = {{"loss_type", plain(type)},
                         {"reduction", plain(options.reduction)},
                         {"reduce_across_batch", options.reduce_across_batch},
                         {"weight", options.weight},
                         {"ignore_label", plain(options.ignore_label)},
                         {"label_smoothing", plain(options.label_smoothing)},
                         {"number_of_classes", plain(options.number_of_classes)},
                         {"epsilon", plain(options.epsilon)},
                         {"delta", plain(options.delta)}},
          .parameters = given({{"class_weights", options.class_weights}}),
          .label = options.label};
}

}  // namespace detail

/// The value of a LossNode or a YOLOLossNode.
struct LossValueNode : FilterNode {
  explicit LossValueNode(const FilterNode& loss)
      : FilterNode(
            {.kind = "LossValue", .sources = {loss}, .label = loss.label().empty() ? "" : loss.label() + ".loss"}) {}
};

/// The base of the losses for a Trainer. As in MPS, their own result is the gradient of their source.
class FusedLossNode : public FilterNode {
 public:
  /// The source that takes the labels.
  ImageNode input_labels() const { return description().sources[1]; }
  /// A new node for the value of the loss.
  ImageNode loss_image() const { return LossValueNode(*this); }

 protected:
  explicit FusedLossNode(NodeDescription description) : FilterNode(std::move(description)) {}

  static ImageNode own_labels(const std::string& label) {
    return ImageNode(label.empty() ? "labels" : label + ".labels", {.layout = Layout::labels});
  }
};

/// Labels are class indices, (N) or (N, H, W), or values shaped like `source`; in both cases float32.
struct LossNode : FusedLossNode {
  /// The labels come through a source of the node's own.
  LossNode(const ImageNode& source, LossType loss_type, const LossOptions& options = {})
      : LossNode(source, own_labels(options.label), loss_type, options) {}
  LossNode(const ImageNode& source, const ImageNode& labels, LossType loss_type, const LossOptions& options = {})
      : FusedLossNode(detail::describe_loss("Loss", source, labels, loss_type, options)) {}
};

/// A loss whose result is its value. For class indices, `labels` is a source with Layout::labels.
struct ForwardLossNode : FilterNode {
  ForwardLossNode(const ImageNode& source, const ImageNode& labels, LossType loss_type, const LossOptions& options = {})
      : FilterNode(detail::describe_loss("ForwardLoss", source, labels, loss_type, options)) {}
};

/// MPSCNNYOLOLossDescriptor. What is left out has MPS's default.
struct YOLOLossOptions {
  std::optional<ImageNode> labels = {};
  std::optional<LossType> xy_loss = {}, wh_loss = {}, confidence_loss = {}, classes_loss = {};
  std::optional<double> scale_xy = {}, scale_wh = {}, scale_no_object = {}, scale_object = {}, scale_class = {};
  std::optional<double> min_iou_for_object_presence = {}, max_iou_for_object_absence = {};
  bool rescore = true;
  std::string label = {};
};

/// YOLOv2's loss. Each anchor has the channels x, y, width, height, confidence, then the classes, as do the labels.
struct YOLOLossNode : FusedLossNode {
  /// `anchor_boxes` holds the width and then the height of each anchor, in cells.
  YOLOLossNode(const ImageNode& source, const std::vector<double>& anchor_boxes, const YOLOLossOptions& options = {})
      : FusedLossNode(
            {.kind = "YOLOLoss",
             .sources = {source, options.labels ? *options.labels : own_labels(options.label)},
             .attributes = {{"anchor_boxes", detail::plain(anchor_boxes)},
                            {"xy_loss", detail::plain(options.xy_loss)},
                            {"wh_loss", detail::plain(options.wh_loss)},
                            {"confidence_loss", detail::plain(options.confidence_loss)},
                            {"classes_loss", detail::plain(options.classes_loss)},
                            {"scale_xy", detail::plain(options.scale_xy)},
                            {"scale_wh", detail::plain(options.scale_wh)},
                            {"scale_no_object", detail::plain(options.scale_no_object)},
                            {"scale_object", detail::plain(options.scale_object)},
                            {"scale_class", detail::plain(options.scale_class)},
                            {"min_iou_for_object_presence", detail::plain(options.min_iou_for_object_presence)},
                            {"max_iou_for_object_absence", detail::plain(options.max_iou_for_object_absence)},
                            {"rescore", options.rescore}},
             .label = options.label}) {}
};

/// Ones in the shape of the source: the gradient that starts a backward pass from a ForwardLossNode.
struct InitialGradientNode : detail::SingleSourceNode {
  explicit InitialGradientNode(const ImageNode& source, const NodeOptions& options = {})
      : SingleSourceNode({.kind = "InitialGradient", .sources = {source}, .label = options.label}) {}
};

}  // namespace mpsnn
