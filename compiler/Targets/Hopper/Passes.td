// The passes that know sm_90a. Pipeline.cpp gives their order.

include "mlir/Pass/PassBase.td"

class HopperPass<string name> : Pass<"hopper-" # name, "::mlir::func::FuncOp"> {
  let dependentDialects = ["::kiln::pipe::PipeDialect"];
}

def FeedDots : HopperPass<"feed-dots"> {
  let summary = "Turn dots into wgmma, and bring each operand to where wgmma can read it";
  let description = [{
    A load moves into a ring, rounded on the way if need be. A computed left operand stays in
    registers, unless warpgroups split its columns; anything else is shared. Shared memory can be
    read either way round, so transposes cost nothing there. A right operand in f16 that is loaded
    as fp8 is staged, for relays to widen, if several warpgroups share the dot by rows.

    But fp8 can be read only along its rows, and a left operand in registers is taken with its
    columns in another order. So a loaded right operand that lies the wrong way is staged, for
    relays to transpose and reorder, and meets a left operand in registers. That of an interleaved
    dot has the order already. In every other fp8 dot both operands are in shared memory, transposed
    by the workers if need be.

    An fp8 dot's sums keep about 14 bits, so kernels add them to a total with `fma`. That becomes
    part of the wait. Where a relayed or interleaved dot that starts from zero is followed by a
    `tile.dot_sum` of its left operand, it gets eight more columns, of ones, and computes that too.

    Two kinds of load come through rings on their way to registers: aligned 16-bit or fp8 matrices,
    and the f32 vectors that a loop of dots reads.
  }];
}

def UseBulkStores : HopperPass<"use-bulk-stores"> {
  let summary = "Send ordered sums, and 16-bit and fp8 stores of aligned rows, by way of shared memory";
}

def SplitWorkers : HopperPass<"split-workers"> {
  let summary = "Give the dots of stage 1, and all that follows from them, to warpgroups of their own";
  let description = [{
    These *late* workers share their tiles by columns, so they can hold totals that are too wide for
    one warpgroup, while the others compute the rest only once and a step ahead. Each role repeats
    what follows from scalars and memory alone. Any other tile that late workers need is handed over
    through a ring:

    ```text
    workers        acquire B; X = f(A B); release B; put X
    late workers   acquire C; acquire X; total += X C; release both
    ```
  }];
  let dependentDialects = ["::kiln::pipe::PipeDialect", "::mlir::ub::UBDialect"];
}

def ReportSlowAccesses : HopperPass<"report-slow-accesses"> {
  let summary = "Remark on each matrix that is loaded or stored an element at a time, and say why";
}

def AllocateShared : HopperPass<"allocate-shared"> {
  let summary = "Give rings, shared tiles, bulk stores and barriers their shared memory";
  let description = [{
    What the schedule leaves open grows while memory lasts: first a second slot for each ring that
    workers read, then a panel for each bulk store, then deeper rings, then wider stores.
  }];
}

def LowerToLanes : Pass<"hopper-lower-to-lanes", "::mlir::ModuleOp"> {
  let summary = "Write each kernel out as the program of one thread";
  let dependentDialects = ["::mlir::LLVM::LLVMDialect", "::mlir::NVVM::NVVMDialect",
                           "::mlir::scf::SCFDialect"];
}
