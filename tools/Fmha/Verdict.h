// Whether a case's outputs agree with the reference.
#pragma once

#include "tools/Fmha/Operands.h"

namespace kiln::tool::fmha {

/// Compares the host's copy of the outputs. Gives "passed", a one-line "summary" and "errors".
Json judge(const Problem &problem, const Inputs &inputs, const Operands &operands, double epsilon);

} // namespace kiln::tool::fmha
