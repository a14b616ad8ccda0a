#include "compiler/Frontend/Mistake.h"
#include "compiler/Frontend/Parser.h"

#include "llvm/ADT/StringSet.h"

using llvm::StringRef;

namespace kiln::frontend {

using ast::ExprPtr;
using Kind = Token::Kind;

ast::Module Parser::parseModule() && {
  while (!at(Kind::End)) {
    if (at("if") || at("for") || at("return"))
      throw Mistake(peek().loc, "'{0}' belongs inside a function", peek().text);
    if (at("assert"))
      throw Mistake(peek().loc,
                    "'assert' belongs inside a function; static_assert checks constants");
    if (at("from"))
      module.body.push_back(parseImport());
    else if (at("@"))
      module.body.push_back(parseDecorated());
    else
      parseStatement(module.body);
  }
  return std::move(module);
}

/// A colon, and then indented lines or the rest of this one.
void Parser::parseSuite(llvm::function_ref<void()> parseLine) {
  llvm::SaveAndRestore restore(depth);
  deepen();
  expect(":");
  if (!accept(Kind::Newline))
    return parseLine();
  if (!accept(Kind::Indent))
    throw Mistake(tokens[position - 1].loc, "expected an indented block after this line");
  while (!accept(Kind::Dedent))
    parseLine();
}

ast::Block Parser::parseBlock() {
  ast::Block block;
  parseSuite([&] { parseStatement(block); });
  return block;
}

void Parser::parseStatement(ast::Block &block) {
  if (at(Kind::Indent))
    throw Mistake(peek().loc, "this line is indented, but no block starts above it");
  if (at("from") || at("@"))
    throw Mistake(peek().loc, "{0} belong at the top level of a file",
                  at("from") ? "imports" : "decorators");
  if (at("class"))
    throw Mistake(peek().loc, "a class needs @record, at the top level of a file");

  if (at("if")) {
    block.push_back(parseIf());
  } else if (at("for")) {
    block.push_back(parseFor());
  } else if (at("def")) {
    ast::Function function = parseDef(/*isKernel=*/false);
    bound.push_back(function.name);
    block.push_back({function.loc, std::move(function)});
  } else if (!skipEmptyStatement()) {
    block.push_back(parseSimpleStatement());
    expectNewline();
  }
}

/// `pass`, or a docstring.
bool Parser::skipEmptyStatement() {
  bool isDocstring = at(Kind::String) && peek(1).kind == Kind::Newline;
  if (!at("pass") && !isDocstring)
    return false;
  next();
  expectNewline();
  return true;
}

ast::Stmt Parser::parseSimpleStatement() {
  mlir::Location start = peek().loc;
  if (accept("return"))
    return {start,
            ast::Return{at(Kind::Newline) ? make(start, ast::Name{"None"}) : parseExpressions()}};

  if (accept("assert")) { // A call of the builtin that has this name.
    ast::Call call{make(start, ast::Name{"assert"})};
    do
      call.arguments.push_back({"", peek().loc, parseExpression()});
    while (accept(","));
    return {start, ast::Evaluate{make(start, std::move(call))}};
  }

  ExprPtr left = parseExpressions();
  mlir::Location sign = peek().loc;
  if (at(":") && std::holds_alternative<ast::Name>(left->node))
    throw Mistake(sign, "variables take no annotation; give a value its type with .to(dtype)");
  if (accept("=")) {
    declare(*left);
    ExprPtr value = parseExpressions();
    if (at("="))
      throw Mistake(peek().loc, "chained assignment is not supported; use one '=' in a line");
    return {start, ast::Assign{left, value}};
  }
  if (std::optional<Operator> op = peekOperator("=")) {
    declare(*left);
    const auto *name = std::get_if<ast::Name>(&left->node);
    if (!name)
      throw Mistake(sign, "'{0}' needs a single name on its left", peek().text);
    next();
    ExprPtr value = make(sign, ast::Binary{*op, make(start, *name), parseExpressions()});
    return {start, ast::Assign{left, value}};
  }
  return {start, ast::Evaluate{left}};
}

/// Checks that `target` can be assigned to, and notes the names that it binds.
void Parser::declare(const ast::Expr &target) {
  if (const auto *tuple = std::get_if<ast::Tuple>(&target.node)) {
    for (ExprPtr item : tuple->items)
      declare(*item);
    return;
  }
  if (std::holds_alternative<ast::Attribute>(target.node))
    throw Mistake(target.loc, "a field cannot be assigned to; build a new record");
  if (std::holds_alternative<ast::Subscript>(target.node))
    throw Mistake(target.loc, "an element cannot be assigned to; write to a view with store, and "
                              "change a tile with where");
  const auto *name = std::get_if<ast::Name>(&target.node);
  if (!name || llvm::is_contained({"True", "False", "None"}, name->text))
    throw Mistake(target.loc, "only names and tuples of names can be assigned to");
  bound.push_back(name->text);
}

ast::Stmt Parser::parseIf() {
  llvm::SaveAndRestore restore(depth);
  mlir::Location loc = next().loc;
  ast::If branch{.condition = parseExpression(), .then = parseBlock()};
  if (at("elif")) {
    deepen();
    branch.otherwise.push_back(parseIf());
  } else if (accept("else")) {
    branch.otherwise = parseBlock();
  }
  return {loc, std::move(branch)};
}

ast::Stmt Parser::parseFor() {
  mlir::Location loc = next().loc;
  ast::For loop{.target = parseTupleOf([&] { return parsePostfix(); })};
  declare(*loop.target);
  expect("in");
  loop.iterable = parseExpressions();
  size_t boundBefore = bound.size();
  loop.body = parseBlock();
  loop.assigned = llvm::ArrayRef(bound).drop_front(boundBefore);
  if (at("else"))
    throw Mistake(peek().loc, "a loop takes no 'else'; put these lines after the loop");
  return {loc, std::move(loop)};
}

ast::Stmt Parser::parseImport() {
  expect("from");
  if (at(".") || peek(1).text == ".")
    throw Mistake(peek().loc, "a module is one name with no dots: NAME stands for NAME.tile");
  const Token &source = expectName();
  expect("import");

  ast::Import import{.module = source.text};
  auto parseItem = [&] {
    const Token &name = expectName();
    import.items.push_back({name.text, accept("as") ? expectName().text : name.text, name.loc});
  };
  if (accept("(")) {
    parseList(")", parseItem);
  } else {
    parseItem();
    while (accept(","))
      parseItem();
  }
  expectNewline();
  return {source.loc, std::move(import)};
}

ast::Stmt Parser::parseDecorated() {
  expect("@");
  const Token &decorator = expectName();
  if (!llvm::is_contained({"kernel", "record", "parameters"}, decorator.text))
    throw Mistake(decorator.loc,
                  "unknown decorator '{0}'; there are @kernel, @record and @parameters",
                  decorator.text);
  expectNewline();
  if (decorator.text != "kernel")
    return parseRecord(/*isGroup=*/decorator.text == "parameters");
  ast::Function kernel = parseDef(/*isKernel=*/true);
  return {kernel.loc, std::move(kernel)};
}

ast::Stmt Parser::parseRecord(bool isGroup) {
  expect("class");
  const Token &name = expectName();
  if (at("("))
    throw Mistake(peek().loc, "a record has no base class; hold the other record in a field");

  ast::Record record{.name = name.text, .isGroup = isGroup};
  llvm::StringSet<> members;
  parseSuite([&] {
    if (skipEmptyStatement())
      return;
    const Token &member = peek(at("def") ? 1 : 0);
    if (!members.insert(member.text).second)
      throw Mistake(member.loc, "'{0}' already has a member '{1}'", record.name, member.text);
    if (at("def"))
      return record.methods.push_back(parseDef(/*isKernel=*/false));
    if (at(Kind::Name) && peek(1).text == "=")
      parseParameter(record.constants, Annotations::Absent);
    else if (at(Kind::Name) && peek(1).text == ":")
      parseParameter(record.fields, isGroup ? Annotations::OfKernel : Annotations::OfField);
    else
      throw Mistake(member.loc, "a record holds only fields ('name: type'), constants "
                                "('NAME = value') and plain methods");
    expectNewline();
  });
  return {name.loc, std::move(record)};
}

ast::Function Parser::parseDef(bool isKernel) {
  expect("def");
  const Token &name = expectName();
  ast::Function function{.name = name.text, .loc = name.loc, .isKernel = isKernel};
  expect("(");
  parseList(")", [&] {
    parseParameter(function.parameters, isKernel ? Annotations::OfKernel : Annotations::Skipped);
  });
  if (accept("->"))
    skipAnnotation();

  llvm::SaveAndRestore outer(bound, {});
  function.body = parseBlock();
  function.locals = bound;
  return function;
}

void Parser::parseParameter(std::vector<ast::Parameter> &parameters, Annotations annotations) {
  const Token &name = expectName();
  if (llvm::is_contained(llvm::map_range(parameters, std::mem_fn(&ast::Parameter::name)),
                         name.text))
    throw Mistake(name.loc, "there is already a parameter '{0}'", name.text);

  ast::Parameter parameter{.name = name.text, .loc = name.loc};
  if (annotations != Annotations::Absent && accept(":")) {
    if (annotations == Annotations::OfKernel ||
        (annotations == Annotations::OfField && atParameterType()))
      parameter.annotation = parseExpression();
    else
      skipAnnotation();
  }

  if (accept("=")) {
    const char *begin = peek().text.begin();
    parameter.defaultValue = parseExpression();
    parameter.defaultText = StringRef(begin, tokens[position - 1].text.end() - begin);
  } else if (annotations != Annotations::OfKernel && !parameters.empty() &&
             parameters.back().defaultValue) {
    throw Mistake(name.loc, "'{0}' needs a default, since '{1}' before it has one", name.text,
                  parameters.back().name);
  }
  parameters.push_back(parameter);
}

/// Whether the annotation ahead looks like a kernel parameter's, as those of a hook's fields must.
bool Parser::atParameterType() const {
  if (peek().text == "View" && peek(1).text == "[")
    return true;
  return at(Kind::Name) && (peek(1).kind == Kind::Newline || peek(1).text == "=");
}

/// Only people read these, so they may hold any of Python's type syntax.
void Parser::skipAnnotation() {
  auto atEnd = [&] { return at(",") || at(")") || at("=") || at(":") || at(Kind::Newline); };
  if (atEnd())
    unexpected("a type");
  for (int open = 0; open > 0 || !atEnd(); next()) {
    if (at("(") || at("[") || at("{"))
      ++open;
    else if (at(")") || at("]") || at("}"))
      --open;
  }
}

} // namespace kiln::frontend
