#include "runtime/Attention/Run/Launches.h"

namespace kiln::attention {

Tensor Launches::carve(Workspace &workspace, bool counts) {
  return workspace.carve(KILN_DTYPE_I32,
                         {{"counters", counts ? int64_t{kMost} : 0}, {"words", kCounterWords}});
}

Tensor Launches::zeroedWord() {
  int32_t *word = static_cast<int32_t *>(counters.data) + kCounterWords * counterCount++;
  return {{word, KILN_DTYPE_I32, counters.device, 1, {1}, {1}}, counters.name};
}

void Launches::zero(const Tensor &carved) {
  int64_t elements = 0;
  for (int axis = 0; axis < carved.rank; ++axis)
    elements = std::max(elements, carved.shape[axis] * carved.strides[axis]);
  const int bytes = std::ranges::find(kDtypes, carved.dtype, &Dtype::code)->bytes;
  if (!carved.empty())
    zeroed = {static_cast<int32_t *>(carved.data), elements * bytes / sizeof(int32_t)};
}

void Launches::add(const Step &step, const Operands &operands, bool hasWork) {
  addWithCounter(step, operands, hasWork, hasWork && step.counts() ? zeroedWord().data : nullptr);
}

void Launches::addWithCounter(const Step &step, const Operands &operands, bool hasWork,
                              void *counter) {
  step.bind(blocks.at(launchCount), operands);
  if (hasWork)
    launches[launchCount++] = {&step.launcher(), counter};
}

void Launches::addIndependent(const Step &step, const Operands &operands, bool hasWork) {
  const size_t index = launchCount;
  add(step, operands, hasWork);
  if (!hasWork)
    return;
  launches[index].isIndependent = true;
  if (index > 0 && launches[index - 1].isIndependent)
    step.launcher().allowOverlap(blocks[index]);
}

void Launches::enqueue(const kiln_launch_options &options) {
  if (launchCount == 0)
    return;
  const Launcher &any = *launches[0].launcher;
  if (counterCount > 0)
    any.zero(counters.data, kCounterWords * counterCount, options);
  if (!zeroed.empty())
    any.zero(zeroed.data(), zeroed.size(), options);

  kiln_launch_options own = options;
  own.workspace_bytes = kCounterWords * sizeof(int32_t);
  for (size_t index = 0; index < launchCount; ++index) {
    own.workspace = launches[index].counter;
    launches[index].launcher->launch(
        blocks[index], own, own.workspace ? TicketCounter::Zeroed : TicketCounter::Needless);
  }
}

} // namespace kiln::attention
