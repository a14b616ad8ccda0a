#pragma once

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Location.h"

#include <vector>

namespace kiln::frontend {

struct Token {
  /// A `Symbol` is punctuation, an operator or one of Python's keywords.
  enum class Kind : uint8_t { Name, Symbol, Number, String, Newline, Indent, Dedent, End };

  Kind kind;
  llvm::StringRef text; ///< Points into the source.
  mlir::Location loc;
};

/// Drops a byte-order mark, and ends every line, the last one too, with a line feed.
std::string normalizeText(llvm::StringRef text);

/// Cuts normalised text into tokens by Python's rules. The last token is `End`.
std::vector<Token> tokenize(llvm::StringRef text, mlir::StringAttr path);

} // namespace kiln::frontend
