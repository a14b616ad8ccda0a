#include "compiler/Frontend/Mistake.h"
#include "compiler/Frontend/Parser.h"

#include "llvm/ADT/StringExtras.h"

#include <cmath>

using llvm::StringRef;

namespace kiln::frontend {

using ast::ExprPtr;
using Kind = Token::Kind;

/// Python's, for the operators that group from the left; otherwise zero.
static int precedence(Operator op) {
  using enum Operator;
  switch (op) {
  case Or:
    return 1;
  case Xor:
    return 2;
  case And:
    return 3;
  case ShiftLeft:
  case ShiftRight:
    return 4;
  case Add:
  case Subtract:
    return 5;
  case Multiply:
  case Divide:
  case FloorDivide:
  case Modulo:
    return 6;
  default:
    return 0;
  }
}

static ast::Number readNumber(const Token &token) {
  std::string digits = token.text.lower();
  std::erase(digits, '_');
  StringRef text = digits;

  if (llvm::all_of(text, llvm::isDigit) && text.starts_with("0") && !text.ltrim('0').empty())
    throw Mistake(token.loc, "an integer cannot start with 0; octal numbers start with 0o");
  if (llvm::APInt integer; !text.getAsInteger(/*Radix=*/0, integer)) {
    if (integer.getActiveBits() > 63)
      throw Mistake(token.loc, "{0} does not fit in 64 bits", token.text);
    return {static_cast<int64_t>(integer.getZExtValue())};
  }
  double real = 0;
  if (text.starts_with("0x") || !llvm::to_float(text, real))
    throw Mistake(token.loc, "'{0}' is not a number", token.text);
  if (std::isinf(real))
    throw Mistake(token.loc, "{0} is too large for a float; infinity is 'inf'", token.text);
  return {real};
}

/// Strings are only ever shown as messages, so escapes stay as they are written.
static StringRef unquote(StringRef text) {
  text.consume_front("r");
  size_t quotes = text.size() >= 6 && text[1] == text[0] ? 3 : 1;
  return text.drop_front(quotes).drop_back(quotes);
}

std::optional<Operator> Parser::peekOperator(StringRef suffix) const {
  StringRef text = peek().text;
  if (!at(Kind::Symbol) || !text.consume_back(suffix))
    return std::nullopt;
  const auto *found = llvm::find(kOperatorSpellings, text);
  if (found == kOperatorSpellings.end())
    return std::nullopt;
  return static_cast<Operator>(found - kOperatorSpellings.begin());
}

/// One item, or a tuple of them if a comma follows it.
ExprPtr Parser::parseTupleOf(llvm::function_ref<ExprPtr()> parseItem) {
  mlir::Location loc = peek().loc;
  ExprPtr first = parseItem();
  if (!at(","))
    return first;
  ast::Tuple tuple;
  tuple.items.push_back(first);
  while (accept(",") && !at(Kind::Newline) && !at(")") && !at("=") && !at(":") && !at("in"))
    tuple.items.push_back(parseItem());
  return make(loc, std::move(tuple));
}

ExprPtr Parser::parseExpressions() {
  return parseTupleOf([&] { return parseExpression(); });
}

ExprPtr Parser::parseExpression() {
  llvm::SaveAndRestore restore(depth);
  deepen();
  if (at("lambda"))
    return parseLambda();
  ExprPtr value = parseLogical(/*isAnd=*/false);
  if (!at("if"))
    return value;
  mlir::Location loc = next().loc;
  ExprPtr condition = parseLogical(/*isAnd=*/false);
  expect("else");
  return make(loc, ast::Conditional{condition, value, parseExpression()});
}

ExprPtr Parser::parseLambda() {
  ast::Function lambda{.name = "lambda", .loc = next().loc};
  parseList(":", [&] { parseParameter(lambda.parameters, Annotations::Absent); });
  lambda.body.push_back({lambda.loc, ast::Return{parseExpression()}});
  mlir::Location loc = lambda.loc;
  return make(loc, std::move(lambda));
}

ExprPtr Parser::parseLogical(bool isAnd) {
  auto parseOperand = [&] { return isAnd ? parseNot() : parseLogical(/*isAnd=*/true); };
  ExprPtr value = parseOperand();
  while (at(isAnd ? "and" : "or")) {
    mlir::Location loc = next().loc;
    value = make(loc, ast::Logical{isAnd, value, parseOperand()});
  }
  return value;
}

ExprPtr Parser::parseNot() {
  if (!at("not"))
    return parseComparison();
  llvm::SaveAndRestore restore(depth);
  deepen();
  mlir::Location loc = next().loc;
  return make(loc, ast::Unary{ast::Unary::Kind::Not, parseNot()});
}

ExprPtr Parser::parseComparison() {
  ast::Comparison chain{.first = parseBinary(1)};
  while (true) {
    mlir::Location loc = peek().loc;
    std::optional<Operator> op = peekOperator();
    if (op && isComparison(*op)) {
      next();
    } else if (accept("is")) {
      op = accept("not") ? Operator::NotEqual : Operator::Equal;
      if (!at("None"))
        throw Mistake(loc, "'is' compares only with None; use '{0}'", spelling(*op));
    } else if (peek(1).text == "in" && accept("not")) {
      unexpected("an operator");
    } else {
      break;
    }
    chain.links.push_back({*op, loc, parseBinary(1)});
  }
  if (chain.links.empty())
    return chain.first;
  mlir::Location loc = chain.links.front().loc;
  return make(loc, std::move(chain));
}

ExprPtr Parser::parseBinary(int weakest) {
  ExprPtr value = parseUnary();
  for (auto op = peekOperator(); op && precedence(*op) >= weakest; op = peekOperator()) {
    mlir::Location loc = next().loc;
    value = make(loc, ast::Binary{*op, value, parseBinary(precedence(*op) + 1)});
  }
  return value;
}

/// `**` binds more tightly than a sign on its left, and less tightly than one on its right.
ExprPtr Parser::parseUnary() {
  using enum ast::Unary::Kind;
  llvm::SaveAndRestore restore(depth);
  if (at("-") || at("+") || at("~")) {
    deepen();
    ast::Unary::Kind kind = at("-") ? Minus : (at("+") ? Plus : Invert);
    mlir::Location loc = next().loc;
    return make(loc, ast::Unary{kind, parseUnary()});
  }
  ExprPtr value = parsePostfix();
  if (!at("**"))
    return value;
  deepen();
  mlir::Location loc = next().loc;
  return make(loc, ast::Binary{Operator::Power, value, parseUnary()});
}

ExprPtr Parser::parsePostfix() {
  ExprPtr value = parseAtom();
  while (at("(") || at("[") || at(".")) {
    if (accept(".")) {
      const Token &name = expectName();
      value = make(name.loc, ast::Attribute{value, name.text});
    } else {
      value = at("(") ? parseCall(value) : parseSubscript(value);
    }
  }
  return value;
}

ExprPtr Parser::parseCall(ExprPtr callee) {
  mlir::Location loc = callee->loc;
  ast::Call call{.callee = callee};
  expect("(");
  parseList(")", [&] {
    mlir::Location start = peek().loc;
    StringRef keyword;
    if (peek(1).text == "=") {
      keyword = expectName().text;
      next();
    }
    ExprPtr value = parseExpression();
    if (keyword.empty() && !call.arguments.empty() && !call.arguments.back().keyword.empty())
      throw Mistake(start, "an argument without a keyword cannot follow one with a keyword");
    call.arguments.push_back({keyword, start, value});
  });
  return make(loc, std::move(call));
}

ExprPtr Parser::parseSubscript(ExprPtr base) {
  mlir::Location loc = next().loc;
  ast::Subscript subscript{.base = base};
  if (at("]"))
    unexpected("an index");
  parseList("]", [&] { subscript.indices.push_back(parseIndex()); });
  return make(loc, std::move(subscript));
}

ExprPtr Parser::parseIndex() {
  mlir::Location loc = peek().loc;
  ExprPtr begin = at(":") ? make(loc, ast::Name{"None"}) : parseExpression();
  if (!accept(":"))
    return begin;
  ExprPtr end = at(",") || at("]") || at(":") ? make(loc, ast::Name{"None"}) : parseExpression();
  if (at(":"))
    throw Mistake(peek().loc, "a slice takes no step; index with a tile, such as arange(n) * step");
  return make(loc, ast::Slice{begin, end});
}

ExprPtr Parser::parseAtom() {
  mlir::Location loc = peek().loc;
  if (at(Kind::Name) || at("True") || at("False") || at("None"))
    return make(loc, ast::Name{next().text});
  if (at(Kind::Number))
    return make(loc, readNumber(next()));
  if (at(Kind::String)) {
    ast::String string;
    while (at(Kind::String))
      string.text += unquote(next().text);
    return make(loc, std::move(string));
  }
  if (!accept("("))
    unexpected("an expression");
  ExprPtr value = at(")") ? make(loc, ast::Tuple{}) : parseExpressions();
  expect(")");
  return value;
}

} // namespace kiln::frontend
