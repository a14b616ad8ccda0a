#pragma once

#include "compiler/Frontend/Mistake.h"
#include "compiler/Frontend/Object.h"

#include "mlir/IR/Builders.h"

namespace kiln::frontend {

/// The families of dtypes, in the order of promotion.
enum class Family : uint8_t { Bool, Integer, Float };

Family familyOf(mlir::Type dtype);

/// Builds ops at the source location being evaluated, and holds the rules that bring numeric
/// objects to one dtype and one shape.
class Emitter : public mlir::ImplicitLocOpBuilder {
public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;

  template <typename... Args>
  [[noreturn]] void fail(const char *format, const Args &...args) const {
    throw Mistake(getLoc(), format, args...);
  }

  template <typename Op, typename... Args>
  mlir::Value emit(Args &&...args) {
    return Op::create(*this, std::forward<Args>(args)...).getResult();
  }

  mlir::Type dtypeOf(const Object &numeric) const { return numeric.dtype(getContext()); }

  /// A tile's type, or `dtype` itself for an empty shape. Refuses a tile that is too large.
  mlir::Type typeWith(llvm::ArrayRef<int64_t> shape, mlir::Type dtype) const;

  /// Refuses operands of `operation` that are not literals, scalars or tiles.
  void requireNumeric(llvm::StringRef operation, llvm::ArrayRef<Object> operands) const;

  /// The dtype that the operands are promoted to. Literals, and `atLeast`, only raise its family.
  mlir::Type commonDtype(llvm::ArrayRef<Object> operands, Family atLeast = Family::Bool);
  /// The same for arithmetic, which takes fp8 as f32.
  mlir::Type computingDtype(llvm::ArrayRef<Object> operands, Family atLeast = Family::Bool);

  /// The shape that the operands broadcast to, by NumPy's rule.
  llvm::SmallVector<int64_t, 2> commonShape(llvm::ArrayRef<Object> operands) const;

  /// Changes the dtype and keeps the shape. A literal must fit.
  mlir::Value convert(const Object &numeric, mlir::Type dtype);

  /// Changes the shape and keeps the dtype.
  mlir::Value broadcast(mlir::Value value, llvm::ArrayRef<int64_t> shape);

  /// Converts, then broadcasts, so that the conversion works on the fewest elements.
  mlir::Value coerce(const Object &numeric, mlir::Type type);

  /// A position along a view's axis or a range, as an i32. `what` names it in an error.
  mlir::Value index(const Object &object, llvm::StringRef what);
  /// The same, or a tile of such positions.
  mlir::Value indices(const Object &object, llvm::StringRef what);

  bool isFnuz = false;  ///< Whether e4m3 and e5m2 stand for those formats.
  bool hasHost = false; ///< Whether the target can print, and fail.
  int crew = 1;         ///< Of the present kernel, from its loop over tickets on.

private:
  mlir::Value materialize(const Object &literal, mlir::Type dtype);
  mlir::Value convertValue(mlir::Value value, mlir::Type dtype);
};

} // namespace kiln::frontend
