#include "runtime/Attention/Descales.h"

#include "runtime/Attention/Limits.h"
#include "runtime/Support/Error.h"

namespace kiln::attention {

Descale takeDescale(const char *name, const kiln_tensor *given, const Descaled &of, int32_t block) {
  if (block == 0)
    return {takeForHeads(name, given, of)};

  const int64_t batch = of.batch.extent, tokens = of.tokens.extent;
  if (of.layout == KILN_LAYOUT_PACKED && given && given->rank == 2) {
    const Axis blocks{"tokens / block + batch", tokens / block + batch};
    return {take(name, given, {{.extent = batch}, of.heads, blocks}), block, true};
  }
  // Other layouts' lengths are on the device, so there the kernel checks.
  const Axis blocks{"blocks", divideUp(tokens, block), of.layout == KILN_LAYOUT_DENSE};
  return {take(name, given, {of.batch, of.heads, blocks}), block, false};
}

Descale takeMeasured(const char *name, const kiln_tensor *given, const Descaled &of,
                     int32_t block) {
  const Descale descale = takeDescale(name, given, of, block);
  if (block != 0 && of.layout == KILN_LAYOUT_PACKED && !descale.packed)
    refuse("{}: for a packed tensor, expected the shape (heads, tokens / block + batch)", name);
  return descale;
}

Tensor takeForHeads(const char *name, const kiln_tensor *given, const Descaled &of) {
  if (!given)
    return nothing(name, KILN_DTYPE_F32, of.device, 3);
  return broadcast(name, given, {of.batch, of.heads, {}});
}

Tensor takeNumber(const char *name, const kiln_tensor *given) {
  if (!given)
    refuse("{}: expected a tensor, got null", name);
  if (given->rank < 0 || given->rank > KILN_MAX_RANK ||
      std::count(given->shape, given->shape + given->rank, 1) != given->rank)
    refuse("{}: expected one element", name);
  return {{given->data, given->dtype, given->device, 1, {1}, {1}}, name};
}

} // namespace kiln::attention
