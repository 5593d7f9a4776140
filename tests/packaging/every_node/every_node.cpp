// Saves a graph with every class of node and every option. every_node.py builds the same one.

#include <mpsnn/mpsnn.h>

using namespace mpsnn;

namespace {

const ImageNode x("x", {.channels = 4, .height = 6, .width = 6});
const ImageNode g("g", {.layout = Layout::nchw, .format = ChannelFormat::unorm8});
std::vector<ImageNode> nodes;

Tensor ramp(const Shape& shape) {
  const Tensor tensor = Tensor::empty(shape);
  float next = 0;
  for (float& value : tensor.floats()) value = next++;
  return tensor;
}

void add(std::initializer_list<ImageNode> made) { nodes.insert(nodes.end(), made); }

template <class... Classes>
void add_each(const auto&... arguments) {
  add({Classes(x, arguments...)...});
}

template <class Gradient>
void add_with(const FilterNode& forward) {
  add({Gradient(g, x, *forward.result_state(), {.label = "gradient"})});
}

void add_arithmetic() {
  add({x + 1, 2 + x, x - ramp({4}), 3 - x, x * Parameter(ramp({4})), 0.5 * x, x / g, 4 / x, -x});
  add({ConstantNode(ramp({2, 1}), {.label = "constant"}), ComparisonNode(x, 1, ComparisonType::less_or_equal)});
  add_with<AdditionGradientNode>(AdditionNode(g, x,
                                              {.primary_scale = 2,
                                               .secondary_scale = 3,
                                               .bias = 4,
                                               .minimum_value = 5,
                                               .maximum_value = 6,
                                               .primary_stride_in_pixels_x = 0,
                                               .secondary_stride_in_pixels_y = 0}));
  add_with<SubtractionGradientNode>(
      SubtractionNode(x, g, {.primary_stride_in_pixels_y = 0, .secondary_stride_in_feature_channels = 0}));
  add_with<MultiplicationGradientNode>(
      MultiplicationNode(x, g, {.primary_stride_in_feature_channels = 0, .secondary_stride_in_pixels_x = 0}));
  add_with<MinimumGradientNode>(MinimumNode(x, g));
  add_with<MaximumGradientNode>(MaximumNode(x, g));
  add({DivisionGradientNode(g, DivisionNode(x, g), true, {.bias = 7})});
}

void add_convolutions() {
  const ConvolutionNode stem(x, ramp({8, 2, 3, 1}), ramp({8}),
                             {.stride = {2, 1},
                              .dilation = 2,
                              .groups = 2,
                              .padding = {1, 2},
                              .weights_layout = "OIHW",
                              .sub_pixel_scale_factor = 2,
                              .label = "stem"});
  add_with<ConvolutionGradientNode>(stem);
  add({ConvolutionNode(x, {.channels = 8, .kernel = 3, .depthwise = true, .padding = "same", .use_bias = false}),
       ConvolutionNode(x, ramp({1, 1, 1, 4}), {.padding = 0, .weights_ranges = ramp({1, 2})}),
       FullyConnectedNode(x, {.channels = 3}),
       ConvolutionTransposeNode(
           x, {.channels = 2, .kernel = Pair{2, 3}, .convolution_gradient_state = stem.result_state()})});
  add_with<FullyConnectedGradientNode>(
      FullyConnectedNode(x, ramp({144, 1}), {.flatten = "CHW", .weights_layout = "IO", .weights_table = ramp({256})}));
  add_with<ConvolutionTransposeGradientNode>(ConvolutionTransposeNode(
      x, ramp({4, 1, 2, 2}),
      {.stride = 3, .dilation = 2, .groups = 2, .padding = 1, .output_padding = 1, .weights_layout = "IOHW"}));
  add({BinaryConvolutionNode(x, ramp({2, 1, 1, 4}), ramp({2}),
                             {.type = BinaryConvolutionType::xnor,
                              .scale_value = 2,
                              .output_scale = ramp({2}),
                              .input_bias = ramp({4}),
                              .input_scale = ramp({4}),
                              .use_beta_scaling = true,
                              .stride = 2,
                              .dilation = 3}),
       BinaryFullyConnectedNode(x, ramp({1, 6, 6, 4}))});
}

void add_pools() {
  add_with<PoolingMaxGradientNode>(PoolingMaxNode(x, {3, 2}, {.stride = 1, .padding = PaddingMethod::size_full}));
  add_with<PoolingAverageGradientNode>(PoolingAverageNode(x, 3, {.padding = ExplicitPadding({1, 0}, 1, true, false)}));
  add_with<PoolingL2NormGradientNode>(
      PoolingL2NormNode(x, 2, {.padding = DefaultPadding::for_tensorflow_average_pooling()}));
  add_with<DilatedPoolingMaxGradientNode>(DilatedPoolingMaxNode(x, 2, {.dilation = 3, .label = "dilated"}));
}

void add_neurons() {
  add_each<NeuronSigmoidNode, NeuronAbsoluteNode, NeuronSoftSignNode, NeuronGeLUNode, NeuronSiLUNode,
           NeuronHardSwishNode, NeuronErfNode, NeuronFloorNode, NeuronReLUNNode, NeuronLogarithmNode>();
  add_each<NeuronReLUNode, NeuronELUNode, NeuronClampNode>(0.5);
  add_each<NeuronLinearNode, NeuronHardSigmoidNode, NeuronTanHNode, NeuronSoftPlusNode>(2, 3);
  add_each<NeuronPowerNode, NeuronExponentialNode>(2, 3, 4);
  add_with<NeuronGradientNode>(NeuronPReLUNode(x, ramp({4}), {.padding = "valid", .label = "prelu"}));
  add_with<SoftMaxGradientNode>(SoftMaxNode(x));
  add_with<LogSoftMaxGradientNode>(LogSoftMaxNode(x, {.label = "log"}));
  add_with<DropoutGradientNode>(DropoutNode(x, 0.25, {.seed = 3, .mask_stride = {0, 0, 1}}));
  add({DropoutNode(x)});
}

void add_normalizations() {
  const Tensor four = ramp({4});
  add_with<BatchNormalizationGradientNode>(BatchNormalizationNode(
      x, four, {}, Tensor::filled({4}, 2), {}, {.epsilon = 0.5, .momentum = 0.25, .calculate_statistics = "never"}));
  add_with<InstanceNormalizationGradientNode>(InstanceNormalizationNode(x, {}, four, {.epsilon = 0.5}));
  add_with<GroupNormalizationGradientNode>(GroupNormalizationNode(x, {.groups = 2}));
  add_each<BatchNormalizationNode, LayerNormalizationNode, LocalContrastNormalizationNode>();
  add_with<SpatialNormalizationGradientNode>(SpatialNormalizationNode(x));
  add_with<CrossChannelNormalizationGradientNode>(
      CrossChannelNormalizationNode(x, 3, {.alpha = 2, .beta = 3, .delta = 4}));
  add_with<LocalContrastNormalizationGradientNode>(LocalContrastNormalizationNode(x, 3, {.p0 = 2, .pm = 3, .ps = 4}));
}

void add_reductions() {
  add_each<ReductionRowMinNode, ReductionRowMaxNode, ReductionRowMeanNode, ReductionRowSumNode, ReductionColumnMinNode,
           ReductionColumnMaxNode, ReductionColumnMeanNode, ReductionColumnSumNode, ReductionFeatureChannelsMinNode,
           ReductionFeatureChannelsMaxNode, ReductionFeatureChannelsMeanNode, ReductionFeatureChannelsArgumentMinNode,
           ReductionFeatureChannelsArgumentMaxNode>();
  add({ReductionFeatureChannelsSumNode(x, {.weight = 2, .clip_rect_source = Shape{1, 2, 3, 4}}),
       ReductionNode(x, "sum", {0, -1})});
  add_with<ReductionSpatialMeanGradientNode>(ReductionSpatialMeanNode(x));
  add_with<GramMatrixCalculationGradientNode>(GramMatrixCalculationNode(x, 2));
}

void add_resizing_and_layout() {
  add_with<UpsamplingNearestGradientNode>(UpsamplingNearestNode(x, {2, 3}));
  add_with<UpsamplingBilinearGradientNode>(UpsamplingBilinearNode(x, 2, {.align_corners = true}));
  add({BilinearScaleNode(x, 5), LanczosScaleNode(x, {5, 7}, {.scale = {2, 3}, .translate = {4, 5}}),
       ResizeNode(x, {.size = {"x1[1]", 9}, .method = "nearest", .rounding = "ceil", .sized_by = {g}}),
       ResizeNode(x, {.scale = {2, 3}, .method = "cubic", .coordinates = "asymmetric", .cubic_coefficient = -0.5})});
  add_with<ConcatenationGradientNode>(ConcatenationNode({g, x}, {.dense = true, .axis = 1}));
  add_with<ReshapeGradientNode>(ReshapeNode(x, 1, -1, 2));
  add_with<PadGradientNode>(PadNode(x, {1, 2, 0}, {0, "x0[1]", 3}, {.edge_mode = EdgeMode::constant, .fill_value = 2}));
  add({ConcatenationNode({x, g}), ReshapeNode(x, {"x1[0]", -1}, {.sized_by = {g}}), TransposeNode(x, {0, 3, 1, 2}),
       SliceNode(x, {.height = {1, 3}, .channels = {.step = -1}, .axes = {{0, {.start = 1}}}}), SpaceToDepthNode(x, 2),
       DepthToSpaceNode(x, 2, {.mode = "CRD"})});
}

void add_losses() {
  const LossNode loss(x, LossType::softmax_cross_entropy,
                      {.weights = g,
                       .class_weights = ramp({4}),
                       .reduction = ReductionType::sum,
                       .reduce_across_batch = false,
                       .weight = 2,
                       .ignore_label = -1,
                       .label_smoothing = 0.5,
                       .number_of_classes = 3,
                       .label = "loss"});
  add({loss.loss_image(), LossNode(x, g, LossType::log, {.epsilon = 0.5}), InitialGradientNode(x)});
  add_with<LossGradientNode>(ForwardLossNode(x, g, LossType::huber, {.delta = 2}));
  add({YOLOLossNode(g, {1, 2, 3, 4},
                    {.xy_loss = LossType::huber,
                     .wh_loss = LossType::mean_absolute_error,
                     .confidence_loss = LossType::mean_squared_error,
                     .classes_loss = LossType::sigmoid_cross_entropy,
                     .scale_xy = 1,
                     .scale_wh = 2,
                     .scale_no_object = 3,
                     .scale_object = 4,
                     .scale_class = 5,
                     .min_iou_for_object_presence = 0.5,
                     .max_iou_for_object_absence = 0.25,
                     .rescore = false})});
}

}  // namespace

int main(int, char** arguments) {
  seed(0);
  add_arithmetic();
  add_convolutions();
  add_pools();
  add_neurons();
  add_normalizations();
  add_reductions();
  add_resizing_and_layout();
  add_losses();
  Graph(nodes).save(arguments[1]);
}
