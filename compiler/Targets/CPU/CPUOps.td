// The CPU keeps tiles in buffers, which are pieces of the calling thread's scratch memory. A buffer
// is row-major, with rows padded to whole vectors, and is known by its address alone, so `scf` can
// carry one without copying it.

include "compiler/Dialect/Tile/Tile.td"
include "mlir/Dialect/LLVMIR/LLVMOpBase.td"

def CPU_Dialect : Dialect {
  let name = "cpu";
  let cppNamespace = "::kiln::cpu";
  let dependentDialects = ["::mlir::LLVM::LLVMDialect"];
}

class CPU_Op<string mnemonic, list<Trait> traits = []> : Op<CPU_Dialect, mnemonic, traits>;

def CPU_BufferOp : CPU_Op<"buffer"> {
  let summary = "room for one tile, at the same address each time this runs";
  let arguments = (ins TypeAttrOf<AnyRankedTensor>:$tile);
  let results = (outs Res<LLVM_PointerInAddressSpace<0>, "", [MemAlloc]>:$result);
  let assemblyFormat = "$tile attr-dict";
}

def CPU_ReadOp : CPU_Op<"read"> {
  let summary = "the tile that a buffer holds";
  let description = [{
    Nothing is copied: the buffer must not be written while the tile, or one fused with it, is still
    to be used.
  }];
  let arguments = (ins Arg<LLVM_PointerInAddressSpace<0>, "", [MemRead]>:$buffer);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$buffer attr-dict `:` type($result)";
}

def CPU_WriteOp : CPU_Op<"write"> {
  let summary = "computes a tile into a buffer";
  let description = [{
    Everything between `tile` and the `cpu.read`s beneath it is fused into one loop nest, here.

    ```mlir
    %x = cpu.read %from : tensor<8x80xf32>
    %square = arith.mulf %x, %x : tensor<8x80xf32>
    %y = math.exp2 %square : tensor<8x80xf32>
    cpu.write %y, %to : tensor<8x80xf32>
    ```

    `rows` may give the first row that is wanted, and their end. Others may still be written, unless
    `tile` is a matrix that is only read.
  }];
  let arguments = (ins Tile_Tile:$tile, Arg<LLVM_PointerInAddressSpace<0>, "", [MemWrite]>:$buffer,
                       Variadic<I32>:$rows);
  let builders = [OpBuilder<(ins "::mlir::Value":$tile, "::mlir::Value":$buffer), [{
    build($_builder, $_state, tile, buffer, ::mlir::ValueRange());
  }]>];
  let assemblyFormat = "$tile `,` $buffer (`rows` $rows^)? attr-dict `:` type($tile)";
}

def CPU_ViewOp : CPU_Op<"view", [Pure, AttrSizedOperandSegments]> {
  let summary = "a view, put together from its parts";
  let arguments = (ins LLVM_PointerInAddressSpace<0>:$data, Variadic<I32>:$extents,
                       Variadic<I64>:$strides);
  let results = (outs Tile_View:$result);
  let assemblyFormat = [{
    $data `extents` `[` $extents `]` `strides` `[` $strides `]` attr-dict
    `:` qualified(type($result))
  }];
}

def CPU_PairsOp : CPU_Op<"pairs", [Pure]> {
  let summary = "joins each two neighbours along `axis` into one word, the first in its low half";
  let arguments = (ins 2DTensorOf<[BF16]>:$source, I32Attr:$axis);
  let results = (outs 2DTensorOf<[I32]>:$result);
  let assemblyFormat = "$source `axis` $axis attr-dict `:` type($source) `->` type($result)";
}

def CPU_DotOp : CPU_Op<"dot", [Pure,
    OptionalTypesMatchWith<"an accumulator of the result's type", "result", "acc", "$_self">]> {
  let summary = "a `tile.dot` as the processor multiplies: of f32, or of pairs along the depth";
  let arguments = (ins 2DTensorOf<[F32, I32]>:$lhs, 2DTensorOf<[F32, I32]>:$rhs,
                       Optional<2DTensorOf<[F32]>>:$acc, UnitAttr:$transposed);
  let results = (outs 2DTensorOf<[F32]>:$result);
  let assemblyFormat = [{
    $lhs `,` $rhs (`transposed` $transposed^)? (`,` $acc^)? attr-dict
    `:` type($lhs) `,` type($rhs) `->` type($result)
  }];
}

def CPU_PrefetchOp : CPU_Op<"prefetch", [AttrSizedOperandSegments]> {
  let summary = "asks the cache for the rows that a `tile.load` of this `tile` would read";
  let arguments = !con((ins TypeAttrOf<AnyRankedTensor>:$tile, Tile_View:$view), Tile_Access);
  let assemblyFormat = !strconcat("$tile `,` ", Tile_AccessFormat, "`:` qualified(type($view))");
}
