// A kernel's parameters as its caller sees them: one flat list, with the fields of each
// `@parameters` class spliced in where the class is named.
#pragma once

#include "compiler/Frontend/Evaluator.h"

namespace kiln::frontend {

/// Whether `annotation`, which may be null, is just the name `text`.
bool isName(const ast::Expr *annotation, llvm::StringRef text);

struct Parameter : ast::Parameter {
  /// The file that declares it, in which its annotation and its default are evaluated.
  const Scope *module;
  /// If its annotation names a `@parameters` class, that class.
  const RecordType *group = nullptr;

  bool isHook() const { return isName(annotation, "Hook"); }
  bool isTunable() const { return isName(annotation, "tunable"); }
  bool isConstant() const { return isHook() || isTunable() || isName(annotation, "const"); }
};

struct KernelDeclaration {
  /// `module` is the file that holds `syntax`.
  KernelDeclaration(const Evaluator &evaluator, const ast::Function &syntax, const Scope &module);

  const ast::Function *syntax;
  /// Each name once, as it was first declared. A group comes after its fields.
  std::vector<Parameter> parameters;
};

} // namespace kiln::frontend
