include "mlir/Pass/PassBase.td"

def ExpandScans : Pass<"cpu-expand-scans", "::mlir::func::FuncOp"> {
  let summary = "Makes each running sum the sums of a triangle's columns";
  let dependentDialects = ["::mlir::arith::ArithDialect"];
}

def FeedDots : Pass<"cpu-feed-dots", "::mlir::func::FuncOp"> {
  let summary = "Makes every dot multiply f32, or pairs of bf16 where the processor can";
  let description = [{
    An operand is widened or paired where it is made: as it is loaded, before it is transposed, and
    outside any loop that only reuses it. Products of 16-bit floats are exact in f32.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect", "::kiln::cpu::CPUDialect"];
}

def PrefetchRows : Pass<"cpu-prefetch-rows", "::mlir::func::FuncOp"> {
  let summary = "Has each iteration of a loop ask for the rows that the next will load";
  let description = [{
    A processor finds a stream by itself only within a page, and a tile's rows are often a page
    apart, or gathered.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect", "::kiln::cpu::CPUDialect"];
}

def PlaceTiles : Pass<"cpu-place-tiles", "::mlir::func::FuncOp"> {
  let summary = "Gives buffers to the tiles that cannot be fused into their one consumer";
  let description = [{
    Afterwards control flow carries addresses, dots and transposes go from buffers to a buffer, and
    every other tile is an expression over buffers that one `cpu.write`, reduction, `tile.store` or
    `tile.any_row` will evaluate.
  }];
  let dependentDialects = ["::kiln::cpu::CPUDialect"];
}

def SkipRows : Pass<"cpu-skip-rows", "::mlir::func::FuncOp"> {
  let summary = "Has an iteration compute only the rows that `tile.shown_rows` lets it change";
  let description = [{
    A tall tile then costs what its rows in use do, so one size serves short sequences too. The
    other rows of the iteration's buffers hold anything, and those of the loop's keep their values.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect", "::kiln::cpu::CPUDialect"];
}

def BindArguments : Pass<"cpu-bind-arguments", "::mlir::func::FuncOp"> {
  let summary = "Turns a kernel into `void name(const void *arguments, void *scratch)`";
  let description = [{
    Parameters are read from the argument block, buffers are laid out in the scratch memory, and
    tickets are drawn from the counter that all threads share.
  }];
  let dependentDialects = ["::kiln::cpu::CPUDialect", "::mlir::scf::SCFDialect"];
}

def Vectorize : Pass<"cpu-vectorize", "::mlir::func::FuncOp"> {
  let summary = "Replaces tiles by loops over vectors of the processor's width";
  let dependentDialects = ["::mlir::scf::SCFDialect", "::mlir::vector::VectorDialect",
                           "::mlir::LLVM::LLVMDialect"];
}

def EmulateFloats : Pass<"cpu-emulate-floats", "::mlir::func::FuncOp"> {
  let summary = "Computes narrower floats in f32, and keeps them in integers";
  let description = [{
    Left to LLVM, even a `select` of these types may call a compiler's support library.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::vector::VectorDialect"];
}

def ExpandMath : Pass<"cpu-expand-math", "::mlir::func::FuncOp"> {
  let summary = "Spells out the arithmetic that would call libm";
  let dependentDialects = ["::mlir::math::MathDialect", "::mlir::vector::VectorDialect",
                           "::mlir::LLVM::LLVMDialect"];
}

def ConvertToLLVM : Pass<"cpu-convert-to-llvm", "::mlir::ModuleOp"> {
  let summary = "Runs the upstream conversions to the LLVM dialect, in one sweep";
  let dependentDialects = ["::mlir::cf::ControlFlowDialect", "::mlir::LLVM::LLVMDialect"];
}
