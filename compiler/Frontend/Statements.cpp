#include "compiler/Frontend/Arithmetic.h"
#include "compiler/Frontend/Evaluator.h"

using namespace mlir;

namespace kiln::frontend {

Evaluator::Outcome Evaluator::run(ArrayRef<ast::Stmt> block) {
  for (const ast::Stmt &statement : block) {
    Visit here(*this, statement.loc);
    spend(1);
    if (Outcome outcome =
            std::visit([&](const auto &node) { return execute(node); }, statement.node))
      return outcome;
  }
  return std::nullopt;
}

Variables Evaluator::runNested(const ast::Block &body) {
  if (Outcome outcome = run(body))
    throw Mistake(outcome->loc, "cannot return from inside a run-time branch or loop; assign to a "
                                "variable, and return after it");
  return scope->variables;
}

void Evaluator::leaveNested(Variables kept, const Variables &inner, StringRef reason) {
  for (StringRef name : llvm::make_first_range(inner))
    if (!kept.contains(name))
      scope->losses.insert_or_assign(name, Scope::Loss{reason, e.getLoc()});
  scope->variables = std::move(kept);
}

Evaluator::Outcome Evaluator::execute(const ast::Assign &assign) {
  const auto *name = std::get_if<ast::Name>(&assign.target->node);
  llvm::SaveAndRestore naming(assigned, name && assigned.empty() ? name->text : assigned);
  bind(*assign.target, evaluate(*assign.value));
  return std::nullopt;
}

Evaluator::Outcome Evaluator::execute(const ast::Evaluate &statement) {
  evaluate(*statement.value);
  return std::nullopt;
}

Evaluator::Outcome Evaluator::execute(const ast::Return &statement) {
  return Returned{evaluate(*statement.value), e.getLoc()};
}

Evaluator::Outcome Evaluator::execute(const ast::If &branch) {
  Object condition = evaluate(*branch.condition);
  if (!condition.isTile())
    condition = truthOf(e, condition);
  if (const bool *known = condition.getIf<bool>())
    return run(*known ? branch.then : branch.otherwise);
  emitIf(branch, condition);
  return std::nullopt;
}

Evaluator::Outcome Evaluator::execute(const ast::For &loop) {
  Object iterable = evaluate(*loop.iterable);
  if (const auto *range = iterable.getIf<Range>()) {
    emitRangeLoop(loop, *range);
  } else if (const auto *tickets = iterable.getIf<Tickets>()) {
    emitTicketLoop(loop, *tickets);
  } else if (const auto *tuple = iterable.getIf<Tuple>()) {
    for (const Object &item : tuple->items) {
      bind(*loop.target, item);
      if (Outcome outcome = run(loop.body))
        return outcome;
    }
  } else {
    throw Mistake(inlined(loop.iterable->loc),
                  "'for' runs over range(...), tickets(...) or a tuple, not {0}",
                  describe(iterable));
  }
  return std::nullopt;
}

Evaluator::Outcome Evaluator::execute(const ast::Function &syntax) {
  scope->variables[syntax.name] = visit(syntax);
  return std::nullopt;
}

Evaluator::Outcome Evaluator::execute(const ast::Record &record) {
  RecordType type{evaluateSignature(record.name, record.fields, !record.isGroup), &record, scope};
  for (const ast::Parameter &constant : record.constants)
    type.constants[constant.name] = evaluate(*constant.defaultValue);
  for (const ast::Function &method : record.methods)
    type.methods[method.name] = visit(method);
  scope->variables[record.name] = &recordTypes.emplace_back(std::move(type));
  return std::nullopt;
}

Evaluator::Outcome Evaluator::execute(const ast::Import &import) {
  const Variables &exported = importer(import.module).variables;
  for (const auto &[name, alias, loc] : import.items) {
    auto found = exported.find(name);
    if (found == exported.end())
      throw Mistake(loc, "module '{0}' has no '{1}'; it has: {2}", import.module, name,
                    llvm::join(llvm::make_first_range(exported), ", "));
    scope->variables[alias] = found->second;
  }
  return std::nullopt;
}

} // namespace kiln::frontend
