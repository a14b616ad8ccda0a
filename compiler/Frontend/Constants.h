#pragma once

#include "compiler/Frontend/Evaluator.h"

#include <nlohmann/json.hpp>

namespace kiln::frontend {

/// Whether `annotation`, which may be null, is just the name `text`.
bool isName(const ast::Expr *annotation, llvm::StringRef text);
bool isHook(const ast::Parameter &parameter);
/// Whether it is a `const` or a `Hook`.
bool isConstant(const ast::Parameter &parameter);

/// The constants that a file's kernels share, on their way from the caller's JSON and back.
class Constants {
public:
  /// Refuses a constant that none of `kernels` takes.
  Constants(Emitter &e, Evaluator &evaluator, const Scope &module,
            llvm::ArrayRef<const ast::Function *> kernels, const nlohmann::json &given);

  /// The value of each constant of `kernel`: the caller's, or its default.
  Variables bind(const ast::Function &kernel);

  /// All that have been bound, in a form that can be given again.
  const nlohmann::json &asCompiled() const { return resolved; }

private:
  Object resolve(const ast::Parameter &parameter, const Variables &earlier);
  Object fromJson(const ast::Parameter &parameter, const nlohmann::json &value) const;

  Emitter &e;
  Evaluator &evaluator;
  const Scope &module;
  const nlohmann::json &given;
  nlohmann::json resolved = nlohmann::json::object();
};

} // namespace kiln::frontend
