#include "filters/size_expression.h"

#include <charconv>

#include "filters/families.h"

namespace mpsnn {

class SizeExpression::Parser {
 public:
  Parser(const std::string& expression, size_t source_count, std::vector<Token>& postfix)
      : expression_(expression), source_count_(source_count), postfix_(postfix) {
    if (expression.size() > max_length)
      fail("a size expression has at most ", max_length, " characters, got ", expression.size());
    std::ranges::remove_copy(expression, std::back_inserter(compact_), ' ');
    rest_ = compact_;
    sum(0);
    if (!rest_.empty()) refuse();
  }

 private:
  [[noreturn]] void refuse() const { fail("expected an integer or a size expression, got \"", expression_, '"'); }

  bool take(std::string_view word) {
    if (!rest_.starts_with(word)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }

  void expect(std::string_view word) {
    if (!take(word)) refuse();
  }

  /// The next character, if it is one of `choices`.
  char take_one_of(std::string_view choices) {
    const char next = rest_.empty() ? 0 : rest_[0];
    return choices.find(next) != std::string_view::npos && take({&next, 1}) ? next : 0;
  }

  int64_t integer() {
    int64_t number = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), number);
    if (error != std::errc()) refuse();
    rest_.remove_prefix(end - rest_.data());
    return number;
  }

  void sum(int depth) {
    if (depth > max_nesting) fail("a size expression nests at most ", max_nesting, " deep");
    product(depth);
    while (const char operation = take_one_of("+-")) {
      product(depth);
      postfix_.push_back({operation});
    }
  }

  void product(int depth) {
    atom(depth);
    while (const char operation = take_one_of("*/%")) {
      atom(depth);
      postfix_.push_back({operation});
    }
  }

  void atom(int depth) {
    if (take("(")) {
      sum(depth + 1);
      expect(")");
    } else if (const char extreme = take("min(") ? '<' : take("max(") ? '>' : 0) {
      sum(depth + 1);
      expect(",");
      sum(depth + 1);
      expect(")");
      postfix_.push_back({extreme});
    } else if (take("x")) {
      const auto source = static_cast<size_t>(integer());
      if (source >= source_count_) fail('"', expression_, "\" reads a source that the node does not have");
      expect("[");
      postfix_.push_back({'x', integer(), source});
      expect("]");
    } else {
      postfix_.push_back({'#', integer()});
    }
  }

  const std::string& expression_;
  size_t source_count_;
  std::vector<Token>& postfix_;
  std::string compact_;
  std::string_view rest_;
};

namespace {

int64_t combine(char operation, int64_t x, int64_t y) {
  int64_t result = 0;
  bool overflows = false;
  switch (operation) {
    case '+': overflows = __builtin_add_overflow(x, y, &result); break;
    case '-': overflows = __builtin_sub_overflow(x, y, &result); break;
    case '*': overflows = __builtin_mul_overflow(x, y, &result); break;
    case '<': return std::min(x, y);
    case '>': return std::max(x, y);
    default:
      if (y <= 0) fail("a size expression divides by ", y);
      return operation == '/' ? floor_divide(x, y) : x % y + (x % y < 0 ? y : 0);
  }
  if (overflows) fail("a size expression overflows");
  return result;
}

}  // namespace

SizeExpression::SizeExpression(const Attribute& attribute, size_t source_count) {
  if (const auto* number = attribute.as<int64_t>()) {
    postfix_.push_back({'#', *number});
  } else if (const auto* expression = attribute.as<std::string>()) {
    Parser(*expression, source_count, postfix_);
  } else {
    fail("expected an integer or a size expression, got ", attribute);
  }
}

std::vector<SizeExpression> SizeExpression::list(const Attribute::List& attributes, size_t source_count) {
  std::vector<SizeExpression> expressions;
  for (const Attribute& attribute : attributes) expressions.emplace_back(attribute, source_count);
  return expressions;
}

std::optional<int64_t> SizeExpression::constant() const {
  return std::ranges::count(postfix_, 'x', &Token::operation) ? std::nullopt : std::optional((*this)({}));
}

int64_t SizeExpression::operator()(Values sources) const {
  std::vector<int64_t> stack;
  for (const auto& [operation, number, source] : postfix_) {
    if (operation == '#') {
      stack.push_back(number);
    } else if (operation == 'x') {
      const Shape shape = sources[source].shape();
      stack.push_back(shape[axis_in(shape, number)]);
    } else {
      const int64_t second = stack.back();
      stack.pop_back();
      stack.back() = combine(operation, stack.back(), second);
    }
  }
  return stack.back();
}

}  // namespace mpsnn
