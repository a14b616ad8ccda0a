#include "compiler/Frontend/Parser.h"

#include "compiler/Frontend/Mistake.h"

#include "llvm/ADT/StringSwitch.h"

using llvm::StringRef;

namespace kiln::frontend {

using Kind = Token::Kind;

constexpr int kMaxDepth = 200;

/// What to tell someone who wrote a piece of Python that the language leaves out, or "".
static StringRef adviceOn(StringRef symbol) {
  return llvm::StringSwitch<StringRef>(symbol)
      .Case("while", "'while' is not supported; use 'for' over a range")
      .Case("break", "'break' is not supported; shorten the range, or put the body under an 'if'")
      .Case("continue", "'continue' is not supported; put the rest of the body under an 'if'")
      .Cases({"try", "except", "finally", "raise"},
             "exceptions are not supported; static_assert checks constants")
      .Cases({"global", "nonlocal"}, "a function cannot assign to outer names; return the value")
      .Cases({"async", "await", "yield"}, "generators and coroutines are not supported")
      .Case("with", "'with' is not supported")
      .Case("del", "'del' is not supported; a value costs nothing after its last use")
      .Case("import", "write imports as 'from NAME import a, b'")
      .Case("for", "comprehensions are not supported; use a tile, or 'for' over a tuple")
      .Case("in", "'in' is not supported as an operator; compare with '==' and 'or'")
      .Case("[", "lists are not supported; use a tuple: (a, b)")
      .Case("{", "dictionaries and sets are not supported; use a tuple or a @record")
      .Cases({"@", "@="}, "'@' is not supported; use dot(a, b)")
      .Cases({"*", "**"}, "unpacking with '*' or '**' is not supported; name each item")
      .Case(":=", "':=' is not supported; assign on a line of its own")
      .Case(";", "';' is not supported; put each statement on a line of its own")
      .Case("...", "'...' is not supported; write ':' for each axis, or 'pass' for an empty body")
      .Default("");
}

static std::string describe(const Token &token) {
  switch (token.kind) {
  case Kind::String:
    return "a string";
  case Kind::Newline:
    return "the end of the line";
  case Kind::Indent:
    return "an indented line";
  case Kind::Dedent:
  case Kind::End:
    return "the end of the block";
  default:
    return "'" + token.text.str() + "'";
  }
}

const Token &Parser::peek(size_t ahead) const {
  return tokens[std::min(position + ahead, tokens.size() - 1)];
}

const Token &Parser::next() { return tokens[position++]; }

bool Parser::accept(Kind kind) {
  bool found = at(kind);
  position += found ? 1 : 0;
  return found;
}

bool Parser::accept(StringRef symbol) { return at(symbol) && accept(Kind::Symbol); }

void Parser::expect(StringRef symbol) {
  if (!accept(symbol))
    unexpected("'" + symbol.str() + "'");
}

const Token &Parser::expectName() {
  if (at(Kind::Symbol) && llvm::isAlpha(peek().text.front()))
    throw Mistake(peek().loc, "expected a name, found the keyword '{0}'", peek().text);
  if (!at(Kind::Name))
    unexpected("a name");
  return next();
}

void Parser::expectNewline() {
  if (!accept(Kind::Newline))
    unexpected("the end of the line");
}

void Parser::unexpected(StringRef wanted) const {
  if (StringRef advice = adviceOn(peek().text); !advice.empty())
    throw Mistake(peek().loc, "{0}", advice);
  throw Mistake(peek().loc, "expected {0}, found {1}", wanted, describe(peek()));
}

void Parser::deepen() {
  if (++depth > kMaxDepth)
    throw Mistake(peek().loc, "this is nested more than {0} levels deep; name some of its parts",
                  kMaxDepth);
}

void Parser::parseList(StringRef closer, llvm::function_ref<void()> parseItem) {
  while (!accept(closer)) {
    parseItem();
    if (!at(closer) && !accept(","))
      unexpected("',' or '" + closer.str() + "'");
  }
}

} // namespace kiln::frontend
