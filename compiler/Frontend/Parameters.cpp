#include "compiler/Frontend/Parameters.h"

using namespace mlir;

namespace kiln::frontend {
namespace {

/// The name that an annotation starts with: `View`, of `View[f32, 2]`.
StringRef headOf(const ast::Expr *annotation) {
  if (!annotation)
    return "";
  if (const auto *subscript = std::get_if<ast::Subscript>(&annotation->node))
    annotation = subscript->base;
  const auto *name = std::get_if<ast::Name>(&annotation->node);
  return name ? name->text : "";
}

class Splicer {
public:
  explicit Splicer(const Evaluator &evaluator) : evaluator(evaluator) {}

  void splice(ArrayRef<ast::Parameter> declared, const Scope &module) {
    for (const ast::Parameter &syntax : declared) {
      Parameter parameter{syntax, &module, groupOf(syntax, module)};
      if (auto [first, isNew] = known.try_emplace(syntax.name, parameter); !isNew) {
        checkRepeat(first->second, parameter);
        continue;
      }
      if (parameter.group)
        spliceFields(parameter);
      flat.push_back(parameter);
    }
  }

  std::vector<Parameter> flat;

private:
  static constexpr size_t kMaxNesting = 64;

  const RecordType *groupOf(const ast::Parameter &parameter, const Scope &module) const {
    StringRef head = headOf(parameter.annotation);
    const Object *named = evaluator.find(module, head);
    const auto *type = named ? named->getIf<const RecordType *>() : nullptr;
    return type && (*type)->syntax->isGroup && isName(parameter.annotation, head) ? *type : nullptr;
  }

  void spliceFields(const Parameter &parameter) {
    if (open.size() == kMaxNesting)
      throw Mistake(parameter.loc, "parameters are nested more than {0} deep", kMaxNesting);
    open.push_back(parameter.name);
    splice(parameter.group->syntax->fields, *parameter.group->enclosing);
    open.pop_back();
  }

  void checkRepeat(const Parameter &first, const Parameter &again) const {
    if (llvm::is_contained(open, again.name))
      throw Mistake(again.loc, "'{0}' would hold itself; rename this field", again.name)
          .withNote(first.loc, "it is a part of this parameter");
    if (first.group != again.group ||
        (!first.group && headOf(first.annotation) != headOf(again.annotation)))
      throw Mistake(again.loc, "the kernel already has a parameter '{0}' of another kind",
                    again.name)
          .withNote(first.loc, "the first is here");
  }

  const Evaluator &evaluator;
  std::map<StringRef, Parameter> known;
  SmallVector<StringRef> open; ///< The groups whose fields are being spliced.
};

} // namespace

bool isName(const ast::Expr *annotation, StringRef text) {
  const auto *name = annotation ? std::get_if<ast::Name>(&annotation->node) : nullptr;
  return name && name->text == text;
}

KernelDeclaration::KernelDeclaration(const Evaluator &evaluator, const ast::Function &syntax,
                                     const Scope &module)
    : syntax(&syntax) {
  Splicer splicer(evaluator);
  splicer.splice(syntax.parameters, module);
  parameters = std::move(splicer.flat);
}

} // namespace kiln::frontend
