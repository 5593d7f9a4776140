#include "passes/rewriter.h"

namespace mpsnn {

Rewriter::Rewriter(const Program& old) : old_(old), values_(old.values.size()) {
  for (const ValueId input : old.inputs)
    values_[input] = builder.input(old.values[input].shape, old.values[input].format);
}

Value Rewriter::operator[](ValueId old) {
  if (!values_[old]) values_[old] = builder.constant(old_.values[old].constant, old_.values[old].version);
  return values_[old];
}

std::vector<Value> Rewriter::enter(const Step& step) {
  builder.nodes = step.nodes;
  std::vector<Value> operands;
  for (const ValueId input : step.inputs) operands.push_back((*this)[input]);
  return operands;
}

void Rewriter::copy(const Step& step, Values operands) {
  std::vector<ChannelFormat> formats;
  for (const ValueId output : step.outputs) formats.push_back(old_.values[output].format);
  const std::vector<Value> results = builder.add_with_results(step.op, operands, formats);
  for (size_t index = 0; index < results.size(); ++index) values_[step.outputs[index]] = results[index];
}

void Rewriter::replace(ValueId old, Value value) { values_[old] = builder.stored_as(value, old_.values[old].format); }

std::vector<Value> Rewriter::outputs() {
  std::vector<Value> outputs;
  for (const ValueId output : old_.outputs) outputs.push_back((*this)[output]);
  return outputs;
}

Program Rewriter::finish(Values outputs) {
  Program program = builder.finish(outputs);
  program.node_names = old_.node_names;
  return program;
}

std::vector<int64_t> sole_readers(const Program& program) {
  const std::vector<int> uses = program.use_counts();
  std::vector<int64_t> readers(program.values.size(), -1);
  for (int64_t index = 0; index < std::ssize(program.steps); ++index) {
    for (const ValueId input : program.steps[index].inputs) {
      if (uses[input] == 1) readers[input] = index;
    }
  }
  return readers;
}

}  // namespace mpsnn
