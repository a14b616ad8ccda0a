#pragma once

#include "compiler/Frontend/Ast.h"
#include "compiler/Frontend/Lexer.h"

#include "llvm/Support/SaveAndRestore.h"

namespace kiln::frontend {

/// A recursive-descent parser for the tile language's part of Python's grammar. It knows the rest
/// of that grammar only well enough to say what to write instead.
class Parser {
public:
  explicit Parser(std::vector<Token> tokens) : tokens(std::move(tokens)) {}

  ast::Module parseModule() &&;

private:
  // Parser.cpp: tokens.
  const Token &peek(size_t ahead = 0) const;
  const Token &next();
  bool at(Token::Kind kind) const { return peek().kind == kind; }
  bool at(llvm::StringRef symbol) const { return at(Token::Kind::Symbol) && peek().text == symbol; }
  bool accept(Token::Kind kind);
  bool accept(llvm::StringRef symbol);
  void expect(llvm::StringRef symbol);
  const Token &expectName();
  void expectNewline();
  [[noreturn]] void unexpected(llvm::StringRef wanted) const;
  /// Counts one more level of recursion, to bound the stack.
  void deepen();
  /// Calls `parseItem` for each item of `a, b, c` or `a, b, c,`, and consumes `closer`.
  void parseList(llvm::StringRef closer, llvm::function_ref<void()> parseItem);

  // ParseStatements.cpp
  void parseSuite(llvm::function_ref<void()> parseLine);
  ast::Block parseBlock();
  void parseStatement(ast::Block &block);
  bool skipEmptyStatement();
  ast::Stmt parseSimpleStatement();
  ast::Stmt parseIf();
  ast::Stmt parseFor();
  ast::Stmt parseImport();
  ast::Stmt parseDecorated();
  ast::Stmt parseRecord(bool isGroup);
  ast::Function parseDef(bool isKernel);
  enum class Annotations : uint8_t { Absent, Skipped, OfField, OfKernel };
  void parseParameter(std::vector<ast::Parameter> &parameters, Annotations annotations);
  bool atParameterType() const;
  void skipAnnotation();
  void declare(const ast::Expr &target);

  // ParseExpressions.cpp, from the loosest binding to the tightest.
  ast::ExprPtr parseTupleOf(llvm::function_ref<ast::ExprPtr()> parseItem);
  ast::ExprPtr parseExpressions();
  ast::ExprPtr parseExpression();
  ast::ExprPtr parseLambda();
  ast::ExprPtr parseLogical(bool isAnd);
  ast::ExprPtr parseNot();
  ast::ExprPtr parseComparison();
  ast::ExprPtr parseBinary(int weakest);
  ast::ExprPtr parseUnary();
  ast::ExprPtr parsePostfix();
  ast::ExprPtr parseCall(ast::ExprPtr callee);
  ast::ExprPtr parseSubscript(ast::ExprPtr base);
  ast::ExprPtr parseIndex();
  ast::ExprPtr parseAtom();
  /// The operator that the next token spells, if `suffix` follows it there.
  std::optional<Operator> peekOperator(llvm::StringRef suffix = "") const;

  template <typename Node>
  ast::ExprPtr make(mlir::Location loc, Node node) {
    return &module.expressions.emplace_back(ast::Expr{loc, std::move(node)});
  }

  std::vector<Token> tokens;
  ast::Module module;
  size_t position = 0;
  int depth = 0;
  std::vector<llvm::StringRef> bound; ///< The names bound so far in the innermost function.
};

} // namespace kiln::frontend
