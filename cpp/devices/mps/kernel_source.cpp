#include "devices/mps/kernel_source.h"

#include <iomanip>

#include "core/text.h"
#include "ops/formulas.h"

namespace mpsnn::mps {
namespace {

/// kernels.metal and the headers that it shares with the host, as CMake joined them.
constexpr const char* embedded_source =
#include "embedded_kernels.inc"
    ;

/// Numbers that no formula holds, which stand for its constants while it is written out.
constexpr float marker_a = 1001, marker_b = 1002, marker_c = 1003;

/// A Metal expression. Evaluating formulas.h over these writes it in Metal, which has too old a C++ to include it.
struct Expression {
  std::string code;

  explicit Expression(std::string written) : code(std::move(written)) {}
  explicit Expression(float number)
      : code(number == marker_a   ? "a"
             : number == marker_b ? "b"
             : number == marker_c ? "c"
                                  : text('(', std::scientific, std::setprecision(9), number, "f)")) {}

  Expression operator-() const { return Expression("(-" + code + ")"); }
#define MPSNN_OPERATOR(symbol)                                      \
  Expression operator symbol(const Expression& y) const {           \
    return Expression("(" + code + " " #symbol " " + y.code + ")"); \
  }
  MPSNN_OPERATOR(+)
  MPSNN_OPERATOR(-)
  MPSNN_OPERATOR(*)
  MPSNN_OPERATOR(/)
  MPSNN_OPERATOR(==)
  MPSNN_OPERATOR(<)
  MPSNN_OPERATOR(<=)
  MPSNN_OPERATOR(>)
  MPSNN_OPERATOR(>=)
#undef MPSNN_OPERATOR
};

struct MetalMath {
  using Number = Expression;

  static Number call(const char* function, std::initializer_list<std::string> arguments) {
    return Number(text(function, '(', join(arguments), ')'));
  }
  static Number select(const Number& mask, const Number& x, const Number& y) {
    return Number(text('(', mask.code, " ? ", x.code, " : ", y.code, ')'));
  }
  static Number fma(const Number& x, const Number& y, const Number& z) { return call("fma", {x.code, y.code, z.code}); }
  static Number abs(const Number& x) { return call("fabs", {x.code}); }
  static Number exp(const Number& x) { return call("exp", {x.code}); }
  static Number expm1(const Number& x) { return call("exp_minus_one", {x.code}); }
  static Number log(const Number& x) { return call("log", {x.code}); }
  static Number log1p(const Number& x) { return call("log_of_one_plus", {x.code}); }
  static Number pow(const Number& x, float exponent) { return call("pow", {x.code, Number(exponent).code}); }
  static Number sqrt(const Number& x) { return call("sqrt", {x.code}); }
  static Number tanh(const Number& x) { return call("tanh", {x.code}); }
  static Number erf(const Number& x) { return call("error_function", {x.code}); }
  static Number floor(const Number& x) { return call("floor", {x.code}); }
  static Number round_to(ChannelFormat, const Number& x) { return call("round_to", {"int(a)", x.code}); }
};

std::string written_out(Function function, float a) {
  return visit_function(function, [&](auto tag) {
    const Expression x("x"), y("y"), z("z");
    return evaluate<decltype(tag)::function, MetalMath>({function, a, marker_b, marker_c}, x, y, z).code;
  });
}

std::string apply_function() {
  std::string code = "float apply(int function, float a, float b, float c, float x, float y, float z) {\n";
  code += "  switch (function) {\n";
  for (int index = 0; index < std::ssize(function_names); ++index) {
    // A formula may treat a = 0 apart.
    const std::string general = written_out(Function(index), marker_a), at_zero = written_out(Function(index), 0);
    code += text("    case ", index, ": return ", general == at_zero ? "" : "a == 0.0f ? " + at_zero + " : ", general,
                 ";\n");
  }
  return code + "  }\n  return x;\n}\n";
}

}  // namespace

std::string kernel_source() {
  std::string code = "#include <metal_stdlib>\nusing namespace metal;\n";
  using enum ChannelFormat;
  for (const ChannelFormat format : {unorm8, unorm16, float16, bfloat16}) {
    code += text("#define format_", name(format), ' ', static_cast<int>(format), '\n');
  }
  return code + embedded_source + apply_function();
}

}  // namespace mpsnn::mps
