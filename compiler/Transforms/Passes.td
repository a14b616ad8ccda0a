// The passes that belong to no one target. Pipeline.cpp gives their order.

include "mlir/Pass/PassBase.td"

class KernelPass<string name> : Pass<name, "::mlir::func::FuncOp"> {
  let dependentDialects = ["::kiln::pipe::PipeDialect", "::mlir::scf::SCFDialect"];
}

def HoistInvariants : KernelPass<"hoist-invariants"> {
  let summary = "Move pure ops and loads of scalars out of the loops that do not change them";
  let description = [{
    A load cannot fault, and no kernel writes a view that it reads.
  }];
}

def BypassMasks : KernelPass<"bypass-masks"> {
  let summary = "Branch over a mask in the iterations where it hides nothing";
  let description = [{
    Each conjunct of a `tile.skip_unless` mask is judged over intervals, with a few scalar steps in
    each iteration, and is computed and applied only where it might be false. On an H100 that is as
    fast as separate loops for masked and unmasked iterations, in half the code. The loads that a
    conjunct needs move into its branch. Masks that are joined by `|` are each treated so.
  }];
}

def BoundMaskedLoops : KernelPass<"bound-masked-loops"> {
  let summary = "Trim the iterations that a mask hides off both ends of a loop";
  let description = [{
    Intervals can say that a whole run of iterations is hidden, so two bisections at run time find
    the bounds, and a narrow window never scans the blocks outside it.
  }];
  let options = [Option<"byWarpgroup", "by-warpgroup", "bool", "false",
                        "Let each warpgroup start later, where the promise is by row">,
                 Option<"byRow", "by-row", "bool", "false",
                        "Find each iteration's rows, where the promise is by row">];
}

def SliceDots : KernelPass<"slice-dots"> {
  let summary = "Load a dot's operands beside it, a slice of its depth at a time";
  let description = [{
    A dot then needs the same registers and shared memory however deep it is. This applies where both
    operands come from memory: to dots in f32, whose terms take much room, and to all under the
    schedule's `slice_depth`.
  }];
  let options = [Option<"f32Depth", "f32-depth", "int", "64", "The deepest slice in f32">];
}

def SplitF32Dots : KernelPass<"split-f32-dots"> {
  let summary = "Multiply f32 on tensor cores that take 16 bits, to the accuracy of f32";
  let description = [{
    Each operand is the sum of three terms in bf16. Of their nine products, the six that reach 2^-16
    of the largest are computed.

    Such a kernel also gets a `tanh` with all its bits, where the hardware's has 11.
  }];
  let dependentDialects = ["::mlir::math::MathDialect"];
}

def DeinterleaveDots : KernelPass<"deinterleave-dots"> {
  let summary = "Make each interleaved dot a plain one, for targets that have no use for that order";
  let description = [{
    One more dot, with a permutation matrix, puts the left operand's columns in the same order.
  }];
}

def ExpandShortcuts : KernelPass<"expand-shortcuts"> {
  let summary = "Spell out in plain arithmetic the ops that only some hardware has a short way to";
  let description = [{
    These are `tile.bits`, `tile.round_to_byte`, and any `tile.dot_sum` that no dot has taken over.
  }];
  let options = [Option<"ptx", "ptx", "bool", "false",
                        "PTX rounds to bytes, and its arithmetic gives only one NaN">];
}

def BypassGathers : KernelPass<"bypass-gathers"> {
  let summary = "Branch over a gather in the iterations where all its elements have one place";
  let description = [{
    A table that is indexed by a clamped distance gives one number to every tile but those near the
    diagonal. Intervals say when. Sums into such a table take the same branch.
  }];
}

def FactorBitMasks : KernelPass<"factor-bit-masks"> {
  let summary = "Move a constant `&` from `start + arange` onto the `arange`, if `start` is aligned";
  let description = [{
    A lowering can then see which of a thread's elements are equal, and compute what follows from
    them once. That is how eight elements come to share one draw of a random number generator.
  }];
}

def ShiftDivisions : KernelPass<"shift-divisions"> {
  let summary = "Divide tiles of integers by a power of two with a shift";
  let description = [{
    The back ends would round toward zero and then correct that, in eight instructions.
  }];
}

def AssignLayouts : KernelPass<"assign-layouts"> {
  let summary = "Deal every tile out to threads, as the dots need it";
  let description = [{
    Every matrix takes the layout of the accumulator (`pipe.fragment`), so that work between dots
    stays in registers. A vector lies along its rows or its columns, as its neighbours do, and
    for a running sum along each warp's lanes. What must cross warps goes through shared memory:
    transposes, some windows, and vectors needed two ways that cannot simply be computed twice.
  }];
}

def DeferSums : KernelPass<"defer-sums"> {
  let summary = "Keep running row sums in each thread, and add across threads after the loop";
  let description = [{
    A row-wise branch that compares such a sum with a limit goes by the threads' parts too.
  }];
}

def ReduceAcrossWarps : KernelPass<"reduce-across-warps"> {
  let summary = "Fold within each warp, then give every thread all the warps' results to finish with";
}

def PassHiddenSteps : KernelPass<"pass-hidden-steps"> {
  let summary = "Have a warpgroup that starts a loop late pass on the slots of the steps before";
  let description = [{
    If warpgroups must meet within the loop, they all start together after all.
  }];
}

def RotateLoops : KernelPass<"rotate-loops"> {
  let summary = "Bring each iteration's dots of stage 1 beside the next one's dots of stage 0";
  let description = [{
    Cut a loop's body before its first dot of stage 1, into A and B. Then

    ```text
    for i: A(i); B(i)     becomes     A(0); for i > 0: { B(i - 1); A(i) }; B(last)
    ```

    and A's dots that need nothing from B start first, so that the rest of A runs under B's dots.
  }];
}

def SinkAwaits : KernelPass<"sink-awaits"> {
  let summary = "Wait for each dot as late as its uses allow";
}

def ReleaseSlots : KernelPass<"release-slots"> {
  let summary = "Release each slot as soon as the last dot that reads it has ended";
}

def TakeTurns : KernelPass<"take-turns"> {
  let summary = "Have warpgroups start a loop's dots in turn, where the schedule asks for it";
  let description = [{
    One warpgroup's dots then run under the others' arithmetic, where in step they would all
    compete first for the tensor cores and then for everything else.
  }];
}

def SplitRoles : KernelPass<"split-roles"> {
  let summary = "Split a kernel into a dispatcher, loaders, relays, a pourer and workers";
  let description = [{
    The dispatcher draws a ticket as the loads of the one before near their end. It does the scalar
    work that follows from it, mails the results unless the ticket can be skipped, and starts the
    bulk loads that a ticket makes once. Loaders follow the inner loops and fill the other rings, in
    the order in which the workers acquire them, so that none can wait for another in a circle.
    Relays follow them too, if any ring is staged, and so does a pourer, if any is poured. The
    workers do the rest, and read a long message again after their last loop of dots.
  }];
  let dependentDialects = ["::kiln::pipe::PipeDialect", "::mlir::scf::SCFDialect",
                           "::mlir::ub::UBDialect"];
}

def StreamScalars : KernelPass<"stream-scalars"> {
  let summary = "Bring the f32 scalars that a loop of dots loads through rings, if they are few";
  let description = [{
    A loader then works out their addresses and waits for memory, where workers would do so between
    one dot and the next.
  }];
}

def PlaceBarriers : KernelPass<"place-barriers"> {
  let summary = "Order each write to shared memory against the reads before and after it";
}

def HideScalarLoads : KernelPass<"hide-scalar-loads"> {
  let summary = "Load a loop's integers while its first dot runs, if that does not need them";
  let description = [{
    A loop that walks a list reads an index in each step. The loaders need it at once, but the
    workers only for their masks. Before the dot, its address and its wait would delay every step.
  }];
}

def SinkIndices : KernelPass<"sink-indices"> {
  let summary = "Make each tile of indices within the branches that use it";
  let description = [{
    A mask's indices are often a gather's too. Once that has gone to a loader, workers need them
    only where the mask hides something, and should not hold them in registers elsewhere.
  }];
}
