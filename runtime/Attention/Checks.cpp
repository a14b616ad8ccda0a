#include "runtime/Attention/Checks.h"

#include "runtime/Support/Dtype.h"

namespace kiln::attention {

int64_t atLeast(const char *name, int64_t value, int64_t least) {
  if (value < least)
    refuse("{}: expected {} or more, got {}", name, least, value);
  return value;
}

void expectFloats(const char *name, kiln_dtype dtype) {
  if (!isWideFloat(dtype) && !isFp8(dtype))
    refuse("{}: expected e4m3, e5m2, f16, bf16 or f32, got {}", name, spell(dtype));
}

void expectWithin(const char *name, int64_t value, int64_t least, int64_t most) {
  if (value < least || value > most)
    refuse("{}: expected {} to {}, got {}", name, least, most, value);
}

void expectFp8Inputs(const char *name, kiln_dtype inputs) {
  if (!isFp8(inputs))
    refuse("{}: it is for e4m3 inputs, not {}", name, spell(inputs));
}

void checkDropout(float dropout) {
  if (!(dropout >= 0 && dropout < 1))
    refuse("dropout: expected 0 or more, and less than 1, got {}", dropout);
}

} // namespace kiln::attention
