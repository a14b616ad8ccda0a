// The syntax tree. Its names point into the source text, which must outlive it.
#pragma once

#include "compiler/Frontend/Operator.h"

#include "mlir/IR/Location.h"

#include <deque>
#include <string>
#include <variant>
#include <vector>

namespace kiln::frontend::ast {

struct Expr;
struct Stmt;
using ExprPtr = const Expr *; ///< Owned by the `Module`.
using Block = std::vector<Stmt>;

/// A function's parameter, or a record's field.
struct Parameter {
  llvm::StringRef name;
  mlir::Location loc;
  ExprPtr annotation = nullptr; ///< Kept only where a kernel's signature may need it.
  ExprPtr defaultValue = nullptr;
  llvm::StringRef defaultText;
};

/// A `def`, or a lambda, whose body is one `return`.
struct Function {
  llvm::StringRef name;
  mlir::Location loc;
  bool isKernel = false;
  std::vector<Parameter> parameters;
  Block body;
  std::vector<llvm::StringRef> locals; ///< Every name that the body binds.
};

//===- Expressions --------------------------------------------------------------------------===//

/// `True`, `False` and `None` are names too, but cannot be bound.
struct Name {
  llvm::StringRef text;
};

struct Number {
  std::variant<int64_t, double> value;
};

struct String {
  std::string text;
};

struct Tuple {
  std::vector<ExprPtr> items;
};

struct Unary {
  enum class Kind : uint8_t { Plus, Minus, Invert, Not };
  Kind kind;
  ExprPtr operand;
};

struct Binary {
  Operator op;
  ExprPtr lhs, rhs;
};

/// `first < a <= b`.
struct Comparison {
  struct Link {
    Operator op;
    mlir::Location loc;
    ExprPtr operand;
  };
  ExprPtr first;
  std::vector<Link> links;
};

/// `and` or `or`.
struct Logical {
  bool isAnd;
  ExprPtr lhs, rhs;
};

struct Conditional {
  ExprPtr condition, ifTrue, ifFalse;
};

struct Attribute {
  ExprPtr base;
  llvm::StringRef name;
};

/// `begin:end` in a subscript. A bound that is left out is `None`.
struct Slice {
  ExprPtr begin, end;
};

struct Subscript {
  ExprPtr base;
  std::vector<ExprPtr> indices;
};

struct Call {
  struct Argument {
    llvm::StringRef keyword; ///< Empty if given by position.
    mlir::Location loc;
    ExprPtr value;
  };
  ExprPtr callee;
  std::vector<Argument> arguments;
};

struct Expr {
  mlir::Location loc; ///< Where the caret goes: an operator, or the name that is called or read.
  std::variant<Name, Number, String, Tuple, Unary, Binary, Comparison, Logical, Conditional,
               Attribute, Slice, Subscript, Call, Function>
      node;
};

//===- Statements ---------------------------------------------------------------------------===//

/// `a += b` is parsed as `a = a + b`. A target is a name or a tuple of targets.
struct Assign {
  ExprPtr target, value;
};

struct Evaluate {
  ExprPtr value;
};

struct Return {
  ExprPtr value;
};

/// An `elif` is an `If` that is alone in `otherwise`.
struct If {
  ExprPtr condition;
  Block then, otherwise;
};

struct For {
  ExprPtr target, iterable;
  Block body;
  std::vector<llvm::StringRef> assigned; ///< Every name that the body binds.
};

struct Record {
  llvm::StringRef name;
  bool isGroup = false; ///< `@parameters`: its fields are declared as a kernel's parameters are.
  std::vector<Parameter> fields;
  std::vector<Parameter> constants; ///< Each `NAME = value`, with the value as its default.
  std::vector<Function> methods;
};

struct Import {
  struct Item {
    llvm::StringRef name, alias;
    mlir::Location loc;
  };
  llvm::StringRef module;
  std::vector<Item> items;
};

struct Stmt {
  mlir::Location loc;
  std::variant<Assign, Evaluate, Return, If, For, Function, Record, Import> node;
};

struct Module {
  Block body;
  /// Held side by side, so that a tree of any height is freed without recursion.
  std::deque<Expr> expressions;
};

} // namespace kiln::frontend::ast
