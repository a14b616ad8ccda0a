#pragma once

#include "mlir/IR/Location.h"
#include "llvm/Support/FormatVariadic.h"

#include <optional>
#include <stdexcept>
#include <string>

namespace kiln::frontend {

/// Something wrong in the user's source or constants. The front end stops at the first one, so it
/// is thrown, and `lower` turns it into a diagnostic. MLIR is built without exceptions: never throw
/// one from a callback that MLIR runs.
struct Mistake : std::runtime_error {
  template <typename... Args>
  Mistake(mlir::Location loc, const char *format, const Args &...args)
      : runtime_error(llvm::formatv(format, args...).str()), loc(loc) {}

  /// Points at a second place.
  Mistake withNote(mlir::Location where, std::string text) && {
    note = {where, std::move(text)};
    return std::move(*this);
  }

  struct Note {
    mlir::Location loc;
    std::string text;
  };

  mlir::Location loc;
  std::optional<Note> note;
};

/// "1 axis", "2 axes".
inline std::string counted(size_t count, llvm::StringRef one, llvm::StringRef many) {
  return llvm::formatv("{0} {1}", count, count == 1 ? one : many);
}

} // namespace kiln::frontend
