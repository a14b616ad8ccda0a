#pragma once

#include "tests/simulator/Gpu/ChunkLoads.h"
#include "tests/simulator/Gpu/Tma.h"
#include "tests/simulator/Gpu/Wgmma.h"

namespace kiln::simulator {

struct Instruction;

struct Launch {
  void (*kernel)(const void *arguments);
  const void *arguments;
  int blocks, threads;
  uint32_t sharedBytes;
  int lanes;
  bool hasFnuz;
  int residents = 1;
};

/// One block of a launch, with the hardware of its multiprocessor.
class Block {
public:
  Block(const Launch &launch, int index, const GlobalMemory &global, const Options &options);

  /// Runs it to its end, or throws a `Fault`.
  void run();

  /// What a kernel calls in place of each instruction, on behalf of the block that is running.
  static void execute(const Instruction *instruction, Cell *cells) noexcept;

  TensorCore &tensorCore() { return tensorCores[threads.warp()]; }

  const Launch &launch;
  const int index;
  const GlobalMemory &global;
  Threads threads;
  SharedMemory shared;
  MBarriers mbarriers{threads, shared};
  NamedBarriers namedBarriers{threads};
  RegisterPool registers{threads, launch.residents};
  Tma tma{threads, global, shared, mbarriers};
  ChunkLoads chunkLoads{threads, global, shared};

private:
  void step(const Instruction &instruction, Operands operands);

  const Options &options;
  std::deque<TensorCore> tensorCores;
};

} // namespace kiln::simulator
