// The passes, with no device.

#include <doctest/doctest.h>

#include <random>

#include "core/text.h"
#include "ops/builder.h"
#include "passes/memory_plan.h"
#include "passes/passes.h"

namespace mpsnn {
namespace {

const Shape image{2, 3, 5, 4};

std::string kinds_of(const Program& program) {
  std::vector<std::string> kinds;
  for (const Step& step : program.steps) kinds.push_back(step.op.describe());
  return join(kinds);
}

Value constant(Value beside, const Shape& shape, float value) {
  return beside.builder->constant(Tensor::filled(shape, value));
}
Value convolve(Value x) { return add_step(Convolution{Window::pointwise(3, 5)}, {x, constant(x, {4, 1, 1, 4}, 1)}); }
Value relu(Value x) { return map({Function::relu}, x); }

Program finish(Builder& builder, std::initializer_list<Value> outputs) { return simplify(builder.finish(outputs)); }
Program fused(const Program& program, bool takes_neurons = true) {
  return fuse_convolutions(program, [=](const Formula&) { return takes_neurons; });
}

TEST_CASE("simplify drops dead and repeated steps, and folds constants") {
  Builder builder;
  const Value x = builder.input(image);
  sigmoid(x);
  const Program program = finish(builder, {relu(x) * (constant(x, {4}, 2) + constant(x, {4}, 3)) + relu(x)});
  CHECK(kinds_of(program) == "relu, multiply, add");
  CHECK(program.values[program.steps[1].inputs[1]].constant.floats()[0] == 5);
}

TEST_CASE("a convolution takes the scale, the offset, the residual and the neuron that follow it") {
  Builder builder;
  const Value x = builder.input(image);
  const Value normalized = (convolve(x) - constant(x, {4}, 3)) * constant(x, {4}, 2);
  const Program program = finish(builder, {relu(normalized + x)});

  const Program whole = fused(program);
  REQUIRE(whole.steps.size() == 1);
  const Convolution& op = *whole.steps[0].op.as<Convolution>();
  const auto operands = op.operands<ValueId>(whole.steps[0].inputs);
  CHECK(whole.values[operands.scale.value()].constant.floats()[0] == 2);
  CHECK(whole.values[operands.bias.value()].constant.floats()[0] == -6);
  CHECK(operands.residual == whole.inputs[0]);
  CHECK(op.neuron.function == Function::relu);

  CHECK(fused(program, false).steps.size() == 2);
}

TEST_CASE("a convolution's result is kept if anything else needs it") {
  Builder builder;
  const Value y = convolve(builder.input(image));
  SUBCASE("as an output") { CHECK(fused(finish(builder, {relu(y), y})).steps.size() == 2); }
  SUBCASE("for a second reader") { CHECK(fused(finish(builder, {relu(y), sigmoid(y)})).steps.size() == 3); }
  SUBCASE("rounded to 8 bits") {
    CHECK(fused(finish(builder, {relu(builder.stored_as(y, ChannelFormat::unorm8))})).steps.size() == 2);
  }
}

TEST_CASE("maps and the reduction after them share one pass") {
  Builder builder;
  const Value x = builder.input(image), y = builder.input(image);
  const Program program = finish(builder, {sum(sigmoid(x) * y + x, pixel_axes)});
  CHECK(fuse_elementwise(program, true).steps.size() == 1);
  CHECK(fuse_elementwise(program, false).steps.size() == 4);
}

TEST_CASE("a long chain of maps is cut into steps that fit") {
  Builder builder;
  Value x = builder.input(image);
  for (size_t count = 0; count < 3 * Elementwise::max_instructions; ++count) x = sigmoid(x);
  const Program program = fuse_elementwise(finish(builder, {x}), true);
  size_t total = 0;
  for (const Step& step : program.steps) {
    const size_t count = step.op.as<Elementwise>()->instructions.size();
    CHECK(count <= Elementwise::max_instructions);
    CHECK(count >= Elementwise::max_instructions / 2);
    total += count;
  }
  CHECK(total == 3 * Elementwise::max_instructions);
}

TEST_CASE("decompose leaves only what a device keeps") {
  Builder builder;
  const Program program = finish(builder, {add_step(Softmax{}, {mean(builder.input(image), pixel_axes)})});
  const Program parts = decompose(program, [](const Program&, const Step& step) { return step.op.as<Mean>(); });
  CHECK(parts.steps[0].op.as<Mean>());
  for (const Step& step : std::span(parts.steps).subspan(1)) CHECK((step.op.as<Map>() || step.op.as<Reduce>()));
}

MemoryRules rules(bool takes_pitch, bool in_place) {
  return {element_size, [=](const Step&, ValueId) { return takes_pitch; },
          [=](const Step& step, ValueId) { return in_place && step.op.as<Map>(); }, 4};
}

TEST_CASE("a chain needs two buffers, or one if its steps work in place") {
  Builder builder;
  Value x = builder.input(image);
  for (int count = 0; count < 20; ++count) x = sigmoid(x);
  const Program program = finish(builder, {x});
  CHECK(plan_memory(program, rules(true, false)).arena_bytes == 2 * 4 * image.elements());
  CHECK(plan_memory(program, rules(true, true)).arena_bytes == 4 * image.elements());
}

TEST_CASE("a concatenation is free when its sources are made in the graph") {
  Builder builder;
  const Value x = builder.input(image);
  const Program program = finish(builder, {add_step(Concatenation{3}, {relu(x), sigmoid(x)})});
  const MemoryPlan plan = plan_memory(program, rules(true, false));
  CHECK(plan.is_free.back());
  CHECK(plan.arena_bytes == 0);
  CHECK_FALSE(plan_memory(program, rules(false, false)).is_free.back());
}

/// Branches, joins, channel slices and reshapes, over 6 pixels with any number of channels.
Program random_program(uint32_t seed) {
  std::mt19937 random(seed);
  Builder builder;
  std::vector<Value> values{builder.input({1, 2, 3, 3}), builder.input({1, 2, 3, 4})};
  const auto recent = [&] { return values[values.size() - 1 - random() % std::min<size_t>(values.size(), 6)]; };
  while (values.size() < 40) {
    const Value x = recent(), y = recent();
    const int64_t channels = x.shape()[3], start = random() % channels;
    switch (random() % 6) {
      case 0: values.push_back(x.shape() == y.shape() ? x * y : x + sum(y, channel_axis)); break;
      case 1: values.push_back(channels > 16 ? x : add_step(Concatenation{3, random() % 2 ? 1 : 4}, {x, y})); break;
      case 2: values.push_back(slice(x, 3, start, 1 + random() % (channels - start))); break;
      case 3: values.push_back(reshape(relu(reshape(x, {1, 6, 1, channels})), x.shape())); break;
      default: values.push_back(sigmoid(x));
    }
  }
  return finish(builder, {values.back(), recent(), values[random() % values.size()]});
}

/// Follows a plan with a serial number in place of each element, and counts the reads that find a wrong one.
class Simulation {
 public:
  Simulation(const Program& program, const MemoryRules& rules) : program_(program), plan_(plan_memory(program, rules)) {
    for (const ValueId input : program.inputs) write(input, new_numbers(input));
    for (size_t index = 0; index < program.steps.size(); ++index) {
      const Step& step = program.steps[index];
      const ValueId result = step.outputs[0];
      for (const ValueId input : step.inputs) read(input);
      if (plan_.is_free[index]) {
        contents_[result] = numbers_from(step);
        read(result);
        continue;
      }
      write(result, numbers_from(step));
      // A step reads while it writes. One that works in place may replace an input, but only pixel for pixel.
      for (const ValueId input : step.inputs) {
        if (!rules.may_overwrite(step, input) || plan_.locations[input] != plan_.locations[result]) read(input);
      }
    }
    for (const ValueId output : program.outputs) read(output);
  }

  int faults = 0;

 private:
  using Numbers = std::vector<int>;

  const Shape& shape(ValueId value) const { return program_.values[value].shape; }

  Numbers new_numbers(ValueId value) {
    Numbers numbers(shape(value).elements());
    for (int& number : numbers) number = ++serial_;
    return numbers;
  }

  /// Steps that only move elements keep their numbers. The gaps of a concatenation hold zero.
  Numbers numbers_from(const Step& step) {
    const Shape result = shape(step.outputs[0]);
    const auto* joining = step.op.as<Concatenation>();
    const auto* cut = step.op.as<Gather>();
    if (step.op.as<Reshape>()) return contents_[step.inputs[0]];
    if (!joining && !cut) return new_numbers(step.outputs[0]);
    Numbers numbers;
    for (int64_t pixel = 0; pixel < result.elements() / result[-1]; ++pixel) {
      for (const ValueId input : step.inputs) {
        const int64_t channels = shape(input)[-1];
        const auto first = contents_[input].begin() + pixel * channels + (cut ? cut->view.offset : 0);
        numbers.insert(numbers.end(), first, first + (cut ? result[-1] : channels));
        if (joining) numbers.resize(numbers.size() + joining->room_for(shape(input)) - channels);
      }
    }
    return numbers;
  }

  int& element(ValueId value, int64_t index) {
    const Location& location = plan_.locations[value];
    const int64_t channels = shape(value)[-1];
    const int64_t byte = location.offset + 4 * (index / channels * location.pitch + index % channels);
    faults += location.space == Location::Space::arena && byte + 4 > plan_.arena_bytes;
    return memory_[{location.space, location.index, byte}];
  }

  void write(ValueId value, const Numbers& numbers) {
    contents_[value] = numbers;
    for (int64_t index = 0; index < std::ssize(numbers); ++index) element(value, index) = numbers[index];
  }

  void read(ValueId value) {
    const Numbers& numbers = contents_.at(value);
    for (int64_t index = 0; index < std::ssize(numbers); ++index) {
      const int found = element(value, index);
      faults += found != numbers[index];
    }
  }

  const Program& program_;
  const MemoryPlan plan_;
  std::map<ValueId, Numbers> contents_;
  std::map<std::tuple<Location::Space, size_t, int64_t>, int> memory_;
  int serial_ = 0;
};

TEST_CASE("live buffers never overlap") {
  for (uint32_t seed = 0; seed < 400; ++seed) {
    const Program program = random_program(seed);
    INFO("seed ", seed, ": ", kinds_of(program));
    CHECK(Simulation(program, rules(seed % 4 != 0, seed % 3 != 0)).faults == 0);
  }
}

}  // namespace
}  // namespace mpsnn
