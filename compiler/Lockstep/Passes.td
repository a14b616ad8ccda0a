// The passes for GPUs whose warps have no roles. Pipeline.cpp gives their order.

include "mlir/Pass/PassBase.td"

class LockstepPass<string name> : Pass<"lockstep-" # name, "::mlir::func::FuncOp"> {
  let dependentDialects = ["::kiln::pipe::PipeDialect", "::mlir::scf::SCFDialect"];
}

def FeedDots : LockstepPass<"feed-dots"> {
  let summary = "Bring each dot's right operand to shared memory, and choose a place for its left";
  let description = [{
    A load of aligned rows moves into a ring. Any other tile goes by way of the workers' registers.
    A left operand stays in those, unless it is such a load and the schedule does not ask for that.
    A crew's dots stay as they are, and read from rings whatever their loop loads.
  }];
}

def LayOutOperands : LockstepPass<"lay-out-operands"> {
  let summary = "Bring the operands of a crew's dots into the layouts that the tensor cores take";
  let description = [{
    One that comes from memory or from a ring is read in that layout. Any other passes through its warp's shared memory.
  }];
}

def AllocateShared : LockstepPass<"allocate-shared"> {
  let summary = "Give rings and shared tiles their shared memory";
  let description = [{
    A ring in a loop has one slot or two. If the schedule leaves that open it gets the second while
    the block stays within 99 KiB, which is what a target's smaller relatives have.
  }];
}

def StageFetches : LockstepPass<"stage-fetches"> {
  let summary = "Start each fetch as early as its slot is free, and place the barriers for that";
  let description = [{
    A barrier that shows one tile to have landed also shows the slots that were read before it to be
    free. So in a loop over B and C, with a slot for each and with two:

    ```text
    land B; barrier; fill C(i)         land B, C; barrier; fill B(i + 1), C(i + 1)
    S = A B                            S = A B
    land C; barrier; fill B(i + 1)
    D += f(S) C                        D += f(S) C
    ```

    A fetch that is in no loop, or whose place depends on what its loop carries, starts where it
    stands and lands before its first use.
  }];
}

def DrawTickets : LockstepPass<"draw-tickets"> {
  let summary = "Turn the ticket loop into one in which the whole block draws each ticket";
}

def LowerToLanes : Pass<"lockstep-lower-to-lanes", "::mlir::ModuleOp"> {
  let summary = "Write each kernel out as the program of one thread";
  let dependentDialects = ["::mlir::LLVM::LLVMDialect", "::mlir::NVVM::NVVMDialect",
                           "::mlir::ROCDL::ROCDLDialect", "::mlir::scf::SCFDialect"];
}
