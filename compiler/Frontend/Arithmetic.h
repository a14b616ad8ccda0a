// The operators, on any mix of literals, scalars and tiles. Literals alone give a literal.
#pragma once

#include "compiler/Frontend/Emitter.h"

namespace kiln::frontend {

Object binary(Emitter &e, Operator op, const Object &lhs, const Object &rhs);
Object unary(Emitter &e, ast::Unary::Kind kind, const Object &operand);

/// What `if` makes of an object: a literal bool, or a bool scalar.
Object truthOf(Emitter &e, const Object &object);

} // namespace kiln::frontend
