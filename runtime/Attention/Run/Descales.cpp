#include "runtime/Attention/Run/Descales.h"

#include "runtime/Attention/Run/Limits.h"
#include "runtime/Support/Error.h"

namespace kiln::attention {

static Axis blocksOf(const Descaled &of, int32_t block, bool isPacked) {
  if (isPacked)
    return {"tokens / block + batch", of.tokens.extent / block + of.batch.extent};
  // Other layouts' lengths are on the device, so there the kernel checks.
  return {"blocks", divideUp(of.tokens.extent, block), of.layout == KILN_LAYOUT_DENSE};
}

static Axis batchOf(const Descaled &of, bool isPacked) {
  return isPacked ? Axis{.extent = of.batch.extent} : of.batch;
}

void Descale::addTo(Operands &operands, Name hook, Operands::Use use) const {
  operands.add(hook / "factors", factors, use);
  operands.pass(hook / "tokens", tokens);
  operands.pass(hook / "packed", packed);
  operands.pass(hook / "group", group);
}

Descale takeDescale(const char *name, const kiln_tensor *given, const Descaled &of, int32_t block) {
  if (block == 0 && given && given->rank > 0 && given->rank <= 2 && of.groups > 0 &&
      given->shape[given->rank - 1] == of.groups)
    return {.factors = broadcast(name, given, {of.batch, {"kv heads", of.groups}, {}}),
            .group = of.heads.extent / of.groups};
  if (block == 0)
    return {takeForHeads(name, given, of)};
  const bool isPacked = of.layout == KILN_LAYOUT_PACKED && given && given->rank == 2;
  return {take(name, given, {batchOf(of, isPacked), of.heads, blocksOf(of, block, isPacked)}),
          block, isPacked};
}

Descale carveMeasured(Workspace &workspace, const Descaled &of, int32_t block) {
  const bool isPacked = of.layout == KILN_LAYOUT_PACKED;
  return {workspace.carve(KILN_DTYPE_F32,
                          {batchOf(of, isPacked), of.heads, blocksOf(of, block, isPacked)}),
          block, isPacked};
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
