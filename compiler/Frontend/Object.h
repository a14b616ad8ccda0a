// What an expression evaluates to. Only an `mlir::Value`, a scalar or a tile, exists at run time.
// All else is known to the compiler alone, and leaves no trace in the IR.
#pragma once

#include "compiler/Dialect/Tile/Tile.h"
#include "compiler/Frontend/Ast.h"

#include <map>

namespace kiln::frontend {

struct Object;
struct Builtin;
struct Function;
struct RecordType;
using Objects = std::vector<Object>;

struct None {};

/// The message of a `static_assert`, or the name that `hasattr` asks for.
struct Text {
  llvm::StringRef text;
};

struct Tuple {
  Objects items;
};

struct Record {
  const RecordType *type;
  Objects fields;
};

/// `begin:end`.
struct Slice {
  Objects bounds;

  const Object &begin() const;
  const Object &end() const;
};

/// A kernel's view parameter, and what indexing has made of each of its axes, in its own positions:
///
///   None       The axis is free.
///   a `Slice`  It is free between two scalars, with 0 <= begin <= end <= extent.
///   a scalar   It is fixed.
///   a tile     It is picked from, by a gather or a scatter.
struct View {
  mlir::Value root;
  Objects indices;

  tile::ViewType type() const { return llvm::cast<tile::ViewType>(root.getType()); }
  mlir::Type dtype() const { return type().getElementType(); }
  llvm::SmallVector<int32_t> freeAxes() const;
  Objects picks() const;
};

/// `x.f`, before it is called.
struct Method {
  Objects calleeAndSelf;
};

/// The integers `first + step * i`, for `i` from zero up to `trips`.
struct Range {
  mlir::Value first, trips;
  int32_t step;
};

struct Tickets {
  mlir::Value count;
};

/// A `bool`, `int64_t` or `double` is a literal: a number with no dtype yet. A `Type` is a dtype.
struct Object : std::variant<None, bool, int64_t, double, mlir::Value, mlir::Type, Text, Tuple,
                             Record, Slice, View, Range, Tickets, Method, const Function *,
                             const Builtin *, const RecordType *> {
  using variant::variant;

  template <typename... Kinds>
  bool is() const {
    return (std::holds_alternative<Kinds>(*this) || ...);
  }
  template <typename Kind>
  const Kind *getIf() const {
    return std::get_if<Kind>(this);
  }
  template <typename Kind>
  const Kind &get() const {
    return std::get<Kind>(*this);
  }

  bool isLiteral() const { return is<bool, int64_t, double>(); }
  bool isNumeric() const { return isLiteral() || is<mlir::Value>(); }
  bool isTile() const { return is<mlir::Value>() && tile::isTile(get<mlir::Value>()); }

  /// Empty for all but a tile.
  llvm::ArrayRef<int64_t> shape() const;
  /// Of a numeric object. A literal on its own is a bool, an i32 or an f32.
  mlir::Type dtype(mlir::MLIRContext *context) const;
  /// The objects directly inside this one.
  llvm::ArrayRef<Object> parts() const;
};

using Variables = std::map<llvm::StringRef, Object>;

/// The names of a module, or of one call of a function.
struct Scope {
  /// Why a name that was bound inside run-time control flow is not bound after it.
  struct Loss {
    llvm::StringRef reason;
    mlir::Location loc;
  };

  const Scope *parent = nullptr;
  /// As in Python, these hide the parent's names even while they are not bound.
  llvm::ArrayRef<llvm::StringRef> locals;
  Variables variables;
  std::map<llvm::StringRef, Loss> losses;
};

struct Signature {
  llvm::StringRef name;
  std::vector<llvm::StringRef> parameters;
  Objects defaults; ///< Of the last parameters.
};

struct Function {
  Signature signature;
  const ast::Function *syntax;
  const Scope *enclosing;
};

struct RecordType {
  Signature signature;
  const ast::Record *syntax;
  const Scope *enclosing;
  Variables methods;
  Variables constants;
};

class Emitter;

struct Builtin {
  Signature signature;
  Object (*apply)(Emitter &, const Objects &arguments);
};

/// Null for all but a function, a builtin and a class.
const Signature *signatureOf(const Object &object);

/// Objects are copied and walked recursively, so their size has a bound.
constexpr int64_t kMaxObjectSize = 1000;

/// How many objects this one is made of, itself included.
int64_t countObjects(const Object &object);

/// Whether nothing can tell the two apart, at compile time or at run time.
bool identical(const Object &lhs, const Object &rhs);

/// A place where two objects differ, such as `mean.total` before and after a loop's body.
struct Difference {
  std::string path;
  Object *lhs;
  const Object *rhs;
};

/// Appends the innermost differences: tuples, records and views that match in form are entered.
void findDifferences(const std::string &path, Object &lhs, const Object &rhs,
                     std::vector<Difference> &differences);

using tile::spell;
/// "(128, 64)", "(128,)".
std::string spell(llvm::ArrayRef<int64_t> shape);
/// For messages: "an f32 tile of shape (128, 64)", "the constant 3".
std::string describe(const Object &object);
std::string describeValueOf(mlir::Type type);

/// For `std::visit`.
template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};

} // namespace kiln::frontend
