// The pipe dialect: how a GPU runs a kernel. It adds to the tile dialect what that leaves out:
// which thread holds which element, tiles in shared memory, dots in flight, and roles that run
// side by side, joined by channels.

#ifndef KILN_PIPE_TD
#define KILN_PIPE_TD

include "compiler/Dialect/Tile/Tile.td"

def Pipe_Dialect : Dialect {
  let name = "pipe";
  let cppNamespace = "::kiln::pipe";
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
}

class Pipe_Op<string mnemonic, list<Trait> traits = []> : Op<Pipe_Dialect, mnemonic, traits>;

/// `test` is on the `role` around the op, which is null before roles are split, or if there are none.
class Pipe_Runs<string summary, string test> : PredOpTrait<summary, CPred<
    "[](RoleOp role) { return " # test # "; }($_op.getParentOfType<RoleOp>())">>;
def Pipe_ForWorkers : Pipe_Runs<"only workers run it", "!role || role.getWorkers()">;
def Pipe_ForWarps : Pipe_Runs<"workers leave it to the other roles", "!role || !role.getWorkers()">;
def Pipe_WithoutRoles : Pipe_Runs<"it is in no role", "!role">;

def Pipe_Spread : AttrDef<Pipe_Dialect, "Spread"> {
  let mnemonic = "spread";
  let summary = "how one axis of a tile is dealt out to threads and their registers";
  let description = [{
    Write a position along the axis as a number in mixed radix, most significant digit first. A
    digit `n by s` is chosen by the thread, as `thread / s % n`; a bare `n` picks one of that
    thread's registers. The columns of a tensor core's accumulator are `<2, 4 by 1, 2>`:

    ```text
    column     0  1  2  3  4  5  6  7  8  9 10 11 12 13 14 15
    thread % 4 0  0  1  1  2  2  3  3  0  0  1  1  2  2  3  3
    register   0  1  0  1  0  1  0  1  2  3  2  3  2  3  2  3
    ```

    So a row's maximum takes two shuffles, and 80 columns are just `<10, 4 by 1, 2>`. Threads that
    no digit tells apart hold copies. A tile's layout, its tensor encoding, is one spread for each
    axis, and a thread's registers are in row-major order.

    In a pattern, one register digit is `?`, to be stretched to the size of an axis.
  }];
  let parameters = (ins ArrayRefParameter<"Digit">:$digits);
  let hasCustomAssemblyFormat = 1;
  let genMnemonicAlias = 1;
  let extraClassDeclaration = [{
    /// How much a step of digit `index` moves along the axis.
    int weightOf(size_t index) const;
    /// For each of a thread's registers, how far it lies from the thread's first.
    ::llvm::SmallVector<int> registerOffsets() const;
    /// This pattern at `size`, less as many leading digits as it takes to fit.
    SpreadAttr stretch(int size) const;
    /// The digits that `keep` accepts.
    SpreadAttr filter(::llvm::function_ref<bool(Digit)> keep) const;
  }];
}

class Pipe_TileHolder<string name, string mnemonic_, string summary_> : TypeDef<Pipe_Dialect, name> {
  let mnemonic = mnemonic_;
  let summary = summary_;
  let parameters = (ins "::mlir::RankedTensorType":$tile);
  let assemblyFormat = "`<` $tile `>`";
}

def Pipe_Ring : Pipe_TileHolder<"Ring", "ring", "a channel of tiles in shared memory">;
def Pipe_Slot : Pipe_TileHolder<"Slot", "slot", "one tile of a ring, held until it is released">;
def Pipe_Shared : Pipe_TileHolder<"Shared", "shared", "a tile that workers put in shared memory">;
def Pipe_Pending : Pipe_TileHolder<"Pending", "pending", "the result of a dot in flight">;

def Pipe_Mailbox : TypeDef<Pipe_Dialect, "Mailbox"> {
  let mnemonic = "mailbox";
  let summary = "a channel for one message of scalars at a time";
}

#endif // KILN_PIPE_TD
