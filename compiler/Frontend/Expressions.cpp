#include "compiler/Frontend/Arithmetic.h"
#include "compiler/Frontend/Builtins.h"
#include "compiler/Frontend/Evaluator.h"

using namespace mlir;

namespace kiln::frontend {

Object Evaluator::evaluate(const ast::Expr &expr) {
  Visit here(*this, expr.loc);
  Object result = std::visit([this](const auto &node) { return this->visit(node); }, expr.node);
  int64_t size = countObjects(result);
  if (size > kMaxObjectSize)
    e.fail("a tuple or record may hold at most {0} values in all; use a tile", kMaxObjectSize);
  spend(size);
  return result;
}

Object Evaluator::visit(const ast::Name &name) { return lookUp(name.text); }

Object Evaluator::visit(const ast::Number &number) {
  return std::visit([](auto value) { return Object(value); }, number.value);
}

Object Evaluator::visit(const ast::String & /*string*/) {
  e.fail("strings are not values; they serve only as docstrings and in static_assert and hasattr");
}

Object Evaluator::visit(const ast::Tuple &tuple) {
  Tuple result;
  for (ast::ExprPtr item : tuple.items)
    result.items.push_back(evaluate(*item));
  return result;
}

Object Evaluator::visit(const ast::Unary &node) {
  return unary(e, node.kind, evaluate(*node.operand));
}

Object Evaluator::visit(const ast::Binary &node) {
  Object lhs = evaluate(*node.lhs);
  return binary(e, node.op, lhs, evaluate(*node.rhs));
}

Object Evaluator::visit(const ast::Comparison &chain) {
  Object result = true, lhs = evaluate(*chain.first);
  for (const ast::Comparison::Link &link : chain.links) {
    if (identical(result, false))
      break;
    Visit here(*this, link.loc);
    Object rhs = evaluate(*link.operand);
    result = binary(e, Operator::And, result, binary(e, link.op, lhs, rhs));
    lhs = std::move(rhs);
  }
  return result;
}

Object Evaluator::visit(const ast::Logical &node) {
  Object lhs = evaluate(*node.lhs);
  auto left = [&] { return lhs; };
  auto right = [&] { return evaluate(*node.rhs); };
  return node.isAnd ? choose(lhs, right, left) : choose(lhs, left, right);
}

Object Evaluator::visit(const ast::Conditional &node) {
  return choose(
      evaluate(*node.condition), [&] { return evaluate(*node.ifTrue); },
      [&] { return evaluate(*node.ifFalse); });
}

Object Evaluator::visit(const ast::Attribute &node) {
  return attributeOf(e, evaluate(*node.base), node.name);
}

Object Evaluator::visit(const ast::Slice &node) {
  return Slice{{evaluate(*node.begin), evaluate(*node.end)}};
}

Object Evaluator::visit(const ast::Subscript &node) {
  Object base = evaluate(*node.base);
  Objects indices;
  indices.reserve(node.indices.size());
  for (ast::ExprPtr index : node.indices)
    indices.push_back(evaluate(*index));
  return subscriptOf(e, base, indices);
}

Object Evaluator::visit(const ast::Call &node) {
  Object callee = evaluate(*node.callee);
  std::vector<Argument> arguments;
  for (const auto &[keyword, loc, value] : node.arguments) {
    const auto *string = takesText(callee) ? std::get_if<ast::String>(&value->node) : nullptr;
    arguments.push_back({keyword, inlined(loc), string ? Text{string->text} : evaluate(*value)});
  }
  return call(std::move(callee), std::move(arguments));
}

Object Evaluator::visit(const ast::Function &syntax) {
  Signature signature = evaluateSignature(syntax.name, syntax.parameters, !syntax.isKernel);
  return &functions.emplace_back(Function{std::move(signature), &syntax, scope});
}

} // namespace kiln::frontend
