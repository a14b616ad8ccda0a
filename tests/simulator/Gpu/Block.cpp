#include "tests/simulator/Gpu/Block.h"

#include <algorithm>

#include "tests/simulator/Gpu/Fault.h"
#include "tests/simulator/Gpu/Instructions.h"

namespace kiln::simulator {

static Block *running = nullptr;

Block::Block(const Launch &launch, int index, const GlobalMemory &global, const Options &options)
    : launch(launch), index(index), global(global),
      threads(launch.threads, launch.lanes, options.order),
      shared(launch.sharedBytes, launch.threads), options(options) {
  for (int warp = 0; warp < threads.warps(); ++warp)
    tensorCores.emplace_back(shared, warp);
}

void Block::run() try {
  running = this;
  // A load lands only when nothing else can happen.
  threads.run([&] { launch.kernel(launch.arguments); },
              [&] { return tma.finishAwaitedLoad() || chunkLoads.finishAwaited(); });
  if (!std::ranges::all_of(tensorCores, &TensorCore::isIdle))
    fault("the block ends with a wgmma in flight");
  namedBarriers.checkIdle();
  chunkLoads.checkIdle();
  tma.finish();
} catch (const Fault &cause) {
  fault("block {}: {}", index, cause.what());
}

void Block::execute(const Instruction *instruction, Cell *cells) noexcept {
  try {
    running->step(*instruction, Operands(cells));
  } catch (const std::exception &cause) {
    running->threads.recordFault(fmt::format("`{}`: {}", instruction->text, cause.what()));
  }
  running->threads.stopIfFaulted();
}

void Block::step(const Instruction &instruction, Operands operands) {
  if (instruction.isGuarded) {
    if (!operands.get<bool>(0))
      return;
    operands = operands.from(1);
  }
  if (options.sabotage && options.sabotage({instruction.text, threads.current(), operands}))
    return;

  if (const auto *model = std::get_if<LaneModel>(&instruction.model)) {
    (*model)(*this, operands);
  } else if (const WarpOperands *lanes = threads.converge(instruction.text, operands)) {
    std::get<WarpModel>(instruction.model)(*this, *lanes);
    threads.disperse();
  }
}

} // namespace kiln::simulator
