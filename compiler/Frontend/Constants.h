#pragma once

#include "compiler/Frontend/Parameters.h"

#include "llvm/ADT/MapVector.h"

#include <nlohmann/json.hpp>

namespace kiln::frontend {

/// The constants that a file's kernels share, on their way from the caller's JSON and back.
class Constants {
public:
  /// Refuses a constant that none of `kernels` takes.
  Constants(Emitter &e, Evaluator &evaluator, const Scope &module,
            llvm::ArrayRef<KernelDeclaration> kernels, const nlohmann::json &given);

  /// The value of each constant of `kernel`: the caller's, or its default.
  Variables bind(const KernelDeclaration &kernel);

  /// The same for all kernels, but without those that still wait for a value from somewhere else.
  Variables bindWhatIsKnown();

  llvm::SmallVector<llvm::StringRef> names() const;

  /// Whether a caller who gave `text` for the constant `name` would mean `value` by it.
  bool spells(llvm::StringRef name, const nlohmann::json &text, const Object &value) const;

  /// All that have been bound, in a form that can be given again.
  const nlohmann::json &asCompiled() const { return resolved; }

private:
  Object resolve(const Parameter &parameter, const Variables &earlier);
  Object fromJson(const Parameter &parameter, const nlohmann::json &value) const;
  /// What a caller means by `name`: a thing of the main file, or else of the parameter's. Or null.
  const Object *find(const Parameter &parameter, llvm::StringRef name) const;

  Emitter &e;
  Evaluator &evaluator;
  const Scope &module;
  const nlohmann::json &given;
  llvm::MapVector<llvm::StringRef, const Parameter *>
      declared; ///< By the first kernel to take each.
  nlohmann::json resolved = nlohmann::json::object();
};

} // namespace kiln::frontend
