#pragma once

#include "compiler/Frontend/Emitter.h"

#include "llvm/Support/SaveAndRestore.h"

#include <deque>

namespace kiln::frontend {

/// Runs the program at compile time. What depends only on constants is computed on the spot, and
/// what does not is emitted as ops; so specialising and inlining are no passes, just evaluation.
class Evaluator : private mlir::OpBuilder::Listener {
public:
  /// Gives the evaluated module of a name. It is called at the import's location.
  using Importer = std::function<const Scope &(llvm::StringRef module)>;

  Evaluator(Emitter &emitter, Importer importer);

  /// Runs a file's top level. The syntax must outlive the evaluator.
  const Scope &runModule(const ast::Block &module);

  /// Evaluates an expression that must emit no op.
  Object evaluateConstant(const ast::Expr &expr, const Variables &names, const Scope &enclosing);

  /// Emits a kernel's body at the emitter's insertion point.
  void runKernel(const ast::Function &kernel, Variables arguments, const Scope &module);

  /// Null if neither `innermost` nor a scope around it binds `name`.
  const Object *find(const Scope &innermost, llvm::StringRef name) const;

private:
  /// A `return` on its way out of a function.
  struct Returned {
    Object value;
    mlir::Location loc;
  };
  using Outcome = std::optional<Returned>;

  /// While it lives, ops and mistakes belong to one node of the tree.
  class Visit {
  public:
    Visit(Evaluator &evaluator, mlir::Location loc);
    Visit(const Visit &) = delete;
    Visit &operator=(const Visit &) = delete;
    ~Visit();

  private:
    Evaluator &evaluator;
    mlir::Location outer;
  };

  // Evaluator.cpp: scopes, calls and limits.
  mlir::Location inlined(mlir::Location loc) const;
  void spend(int64_t steps);
  void notifyOperationInserted(mlir::Operation *op, mlir::OpBuilder::InsertPoint previous) override;
  void atCompileTime(llvm::function_ref<void()> action);
  const Object &lookUp(llvm::StringRef name) const;
  void bind(const ast::Expr &target, const Object &value);
  /// The defaults of a kernel's parameters are left out: they wait for the request's constants.
  Signature evaluateSignature(llvm::StringRef name, llvm::ArrayRef<ast::Parameter> parameters,
                              bool withDefaults);
  struct Argument {
    llvm::StringRef keyword;
    mlir::Location loc;
    Object value;
  };
  Objects match(const Signature &signature, std::vector<Argument> arguments, bool hasSelf) const;
  Object call(Object callee, std::vector<Argument> arguments);
  Object replace(std::vector<Argument> arguments) const;
  Object callFunction(const Function &function, Objects arguments);

  // Expressions.cpp
  Object evaluate(const ast::Expr &expr);
  Object visit(const ast::Name &name);
  static Object visit(const ast::Number &number);
  Object visit(const ast::String &string);
  Object visit(const ast::Tuple &tuple);
  Object visit(const ast::Unary &node);
  Object visit(const ast::Binary &node);
  Object visit(const ast::Comparison &chain);
  Object visit(const ast::Logical &node);
  Object visit(const ast::Conditional &node);
  Object visit(const ast::Attribute &node);
  Object visit(const ast::Slice &node);
  Object visit(const ast::Subscript &node);
  Object visit(const ast::Call &node);
  Object visit(const ast::Function &syntax);

  // Statements.cpp
  Outcome run(llvm::ArrayRef<ast::Stmt> block);
  Outcome execute(const ast::Assign &assign);
  Outcome execute(const ast::Evaluate &statement);
  Outcome execute(const ast::Return &statement);
  Outcome execute(const ast::If &branch);
  Outcome execute(const ast::For &loop);
  Outcome execute(const ast::Function &syntax);
  Outcome execute(const ast::Record &record);
  Outcome execute(const ast::Import &import);
  /// Runs the body of a run-time branch or loop, and gives the variables as it leaves them.
  Variables runNested(const ast::Block &body);
  /// Goes on with `kept`, and remembers why the other names of `inner` are gone.
  void leaveNested(Variables kept, const Variables &inner, llvm::StringRef reason);

  // Branches.cpp
  void emitIf(const ast::If &branch, const Object &condition);
  Object choose(const Object &condition, llvm::function_ref<Object()> ifTrue,
                llvm::function_ref<Object()> ifFalse);

  // Loops.cpp
  void emitRangeLoop(const ast::For &loop, Range range);
  void emitTicketLoop(const ast::For &loop, Tickets tickets);

  Emitter &e;
  Importer importer;
  // A closure may outlive the call that made it, so these all live as long as the evaluator.
  std::deque<Scope> scopes;
  std::deque<Function> functions;
  std::deque<RecordType> recordTypes;

  Scope *scope;
  mlir::LocationAttr callSite; ///< Null outside an inlined call.
  llvm::StringRef assigned;    ///< The outermost variable whose new value is being evaluated.
  int callDepth = 0;
  int visitDepth = 0;
  int64_t stepsSpent = 0;
  int64_t opsEmitted = 0;
};

} // namespace kiln::frontend
