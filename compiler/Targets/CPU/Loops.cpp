#include "compiler/Targets/CPU/Loops.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace kiln::cpu {

Term position(ImplicitLocOpBuilder &b, int64_t value) { return constant(b, b.getI64Type(), value); }

Term countFrom(Term first, int lanes) {
  ImplicitLocOpBuilder &b = first.builder();
  Term steps(b, arith::ConstantOp::create(b, b.getI32VectorAttr(to_vector(llvm::seq(lanes)))));
  return steps + first;
}

// `scf` hands its callbacks the very builder that it was given, so terms follow it into a body.

static Values accumulate(Span span, int64_t step, ValueRange initial,
                         function_ref<Values(Term, ValueRange)> body) {
  ImplicitLocOpBuilder &b = span.first.builder();
  auto fill = [&](OpBuilder &, Location, Value index, ValueRange carried) {
    scf::YieldOp::create(b, body({b, index}, carried));
  };
  return scf::ForOp::create(b, span.first, span.end, position(b, step), initial, fill).getResults();
}

Values accumulate(ImplicitLocOpBuilder &b, int64_t end, int64_t step, ValueRange initial,
                  function_ref<Values(Term, ValueRange)> body) {
  return accumulate({position(b, 0), position(b, end)}, step, initial, body);
}

void forEach(Span span, function_ref<void(Term)> body, int64_t step) {
  accumulate(span, step, {}, [&](Term index, ValueRange) {
    body(index);
    return Values();
  });
}

void forEach(ImplicitLocOpBuilder &b, int64_t end, int64_t step, function_ref<void(Term)> body) {
  forEach({position(b, 0), position(b, end)}, body, step);
}

void forEachBlock(ImplicitLocOpBuilder &b, int64_t end, int64_t size,
                  function_ref<void(Term, int64_t)> body) {
  int64_t rest = end % size;
  if (end >= size)
    forEach(b, end - rest, size, [&](Term start) { body(start, size); });
  if (rest != 0)
    body(position(b, end - rest), rest);
}

Value branch(Term condition, function_ref<Value()> ifTrue, function_ref<Value()> ifFalse) {
  ImplicitLocOpBuilder &b = condition.builder();
  auto yielding = [&](function_ref<Value()> body) {
    return [&b, body](OpBuilder &, Location) {
      Value result = body();
      scf::YieldOp::create(b, result ? Values{result} : Values());
    };
  };
  auto op = scf::IfOp::create(b, condition, yielding(ifTrue), yielding(ifFalse));
  return op.getNumResults() == 0 ? Value() : op.getResult(0);
}

void onlyIf(Term condition, function_ref<void()> body) {
  branch(condition, [&] { return body(), Value(); }, [] { return Value(); });
}

} // namespace kiln::cpu
