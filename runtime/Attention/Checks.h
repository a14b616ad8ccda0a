// Checks of single options, which every kind of plan shares. Each refuses by the option's name.
#pragma once

#include <kiln/kiln.h>

namespace kiln::attention {

int64_t atLeast(const char *name, int64_t value, int64_t least);
void expectWithin(const char *name, int64_t value, int64_t least, int64_t most);
void expectFloats(const char *name, kiln_dtype dtype);
/// For an option or a tensor that is given, and has a meaning only if `inputs` are fp8.
void expectFp8Inputs(const char *name, kiln_dtype inputs);
void checkDropout(float dropout);

} // namespace kiln::attention
