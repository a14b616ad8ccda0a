#include "compiler/Frontend/Lexer.h"

#include "compiler/Frontend/Mistake.h"

#include "llvm/ADT/StringExtras.h"

#include <array>

using llvm::StringRef;

namespace kiln::frontend {
namespace {

using Kind = Token::Kind;

constexpr auto kKeywords = std::to_array<StringRef>(
    {"False", "None",     "True",  "and",    "as",   "assert", "async",  "await",    "break",
     "class", "continue", "def",   "del",    "elif", "else",   "except", "finally",  "for",
     "from",  "global",   "if",    "import", "in",   "is",     "lambda", "nonlocal", "not",
     "or",    "pass",     "raise", "return", "try",  "while",  "with",   "yield"});

/// Longest first.
constexpr auto kPunctuation = std::to_array<StringRef>(
    {"**=", "//=", "<<=", ">>=", "...", "**", "//", "<<", ">>", "<=", ">=", "==",
     "!=",  "->",  ":=",  "+=",  "-=",  "*=", "/=", "%=", "&=", "|=", "^=", "@=",
     "+",   "-",   "*",   "/",   "%",   "&",  "|",  "^",  "~",  "@",  "<",  ">",
     "=",   ".",   ",",   ":",   ";",   "(",  ")",  "[",  "]",  "{",  "}"});

constexpr StringRef kOpeners = "([{", kClosers = ")]}", kBlanks = " \t\f";

bool isWordCharacter(char c) { return llvm::isAlnum(c) || c == '_'; }

class Lexer {
public:
  Lexer(StringRef text, mlir::StringAttr path) : path(path), rest(text), lineStart(text.data()) {}

  std::vector<Token> run() && {
    while (!rest.empty())
      lexLine();
    indentTo("");
    take(Kind::End, 0);
    return std::move(tokens);
  }

private:
  mlir::Location here() const {
    return mlir::FileLineColLoc::get(path, line, rest.data() - lineStart + 1);
  }

  void skip(size_t length) {
    for (const char &c : rest.take_front(length))
      if (c == '\n') {
        ++line;
        lineStart = &c + 1;
      }
    rest = rest.drop_front(length);
  }

  void take(Kind kind, size_t length) {
    tokens.push_back({kind, rest.take_front(length), here()});
    skip(length);
  }

  /// A logical line: it goes on inside brackets and after a backslash.
  void lexLine() {
    StringRef indent = rest.take_front(rest.find_first_not_of(kBlanks));
    skip(indent.size());
    if (rest.front() == '#' || rest.front() == '\n')
      return skip(rest.find('\n') + 1);

    indentTo(indent);
    while (!rest.starts_with("\n") || !brackets.empty()) {
      if (rest.empty() && !brackets.empty())
        throw Mistake(brackets.back().loc, "this '{0}' is never closed", brackets.back().text);
      if (kBlanks.contains(rest.front()) || rest.front() == '\n')
        skip(1);
      else if (rest.front() == '#')
        skip(rest.find('\n'));
      else if (rest.starts_with("\\\n") && rest.size() > 2)
        skip(2);
      else
        lexToken();
    }
    take(Kind::Newline, 1);
  }

  /// Indents are compared as text, so the width of a tab never matters.
  void indentTo(StringRef indent) {
    if (indent != indents.back() && indent.starts_with(indents.back())) {
      indents.push_back(indent);
      return take(Kind::Indent, 0);
    }
    if (!indents.back().starts_with(indent))
      throw Mistake(here(), "this line mixes tabs and spaces differently from the lines above");
    if (!llvm::is_contained(indents, indent))
      throw Mistake(here(), "this line's indentation matches no enclosing block");
    for (; indents.back() != indent; indents.pop_back())
      take(Kind::Dedent, 0);
  }

  void lexToken() {
    StringRef word = rest.take_while(isWordCharacter);
    if (llvm::isDigit(rest[0]) || (rest[0] == '.' && llvm::isDigit(rest[1])))
      return lexNumber();
    if (StringRef("\"'").contains(rest[word.size()]) && (word.empty() || word == "r"))
      return lexString(word.size());
    if (word == "f" && StringRef("\"'").contains(rest[1]))
      throw Mistake(here(), "f-strings are not supported; a message is a plain string");
    if (!word.empty())
      return take(llvm::is_contained(kKeywords, word) ? Kind::Symbol : Kind::Name, word.size());
    lexPunctuation();
  }

  /// Takes all that looks like part of the number, and leaves judging it to the parser.
  void lexNumber() {
    bool isHex = rest.starts_with_insensitive("0x");
    auto continues = [&](size_t i) {
      bool isExponentSign = StringRef("+-").contains(rest[i]) && llvm::toLower(rest[i - 1]) == 'e';
      return isWordCharacter(rest[i]) || (isExponentSign && !isHex) ||
             (rest[i] == '.' && !rest.take_front(i).contains('.'));
    };
    size_t length = 1;
    while (continues(length))
      ++length;
    take(Kind::Number, length);
  }

  void lexString(size_t prefix) {
    StringRef body = rest.drop_front(prefix);
    bool isLong = body.starts_with("'''") || body.starts_with(R"(""")");
    StringRef quote = body.take_front(isLong ? 3 : 1);
    body = body.drop_front(quote.size());
    while (!body.consume_front(quote)) {
      if (body.empty() || (body.front() == '\n' && !isLong))
        throw Mistake(here(), "this string is never closed");
      body = body.drop_front(body.front() == '\\' ? 2 : 1);
    }
    take(Kind::String, rest.size() - body.size());
  }

  void lexPunctuation() {
    char c = rest.front();
    const auto *symbol =
        llvm::find_if(kPunctuation, [&](StringRef text) { return rest.starts_with(text); });
    if (symbol == kPunctuation.end() && llvm::isPrint(c))
      throw Mistake(here(), "unexpected character '{0}'", c);
    if (symbol == kPunctuation.end())
      throw Mistake(here(),
                    "only comments and strings may hold characters outside printable ASCII");

    take(Kind::Symbol, symbol->size());
    const Token &token = tokens.back();
    if (kOpeners.contains(c)) {
      brackets.push_back(token);
    } else if (kClosers.contains(c)) {
      if (brackets.empty())
        throw Mistake(token.loc, "this '{0}' closes nothing", c);
      if (kOpeners.find(brackets.back().text) != kClosers.find(c))
        throw Mistake(token.loc, "this '{0}' does not match '{1}'", c, brackets.back().text)
            .withNote(brackets.back().loc, "opened here");
      brackets.pop_back();
    }
  }

  mlir::StringAttr path;
  StringRef rest; ///< Ends with a line feed, so looking ahead within a line is safe.
  const char *lineStart;
  unsigned line = 1;
  std::vector<StringRef> indents = {""};
  std::vector<Token> brackets;
  std::vector<Token> tokens;
};

} // namespace

std::string normalizeText(StringRef text) {
  text.consume_front("\xEF\xBB\xBF");
  std::string result;
  while (!text.empty()) {
    StringRef line = text.take_front(text.find_first_of("\r\n"));
    result.append(line).push_back('\n');
    text = text.drop_front(line.size());
    text.consume_front("\r");
    text.consume_front("\n");
  }
  return result;
}

std::vector<Token> tokenize(StringRef text, mlir::StringAttr path) {
  return Lexer(text, path).run();
}

} // namespace kiln::frontend
