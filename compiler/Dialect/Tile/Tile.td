// The tile dialect: what a kernel means, with no word of threads, layouts or barriers.
//
// A kernel is a `func.func` over views and scalars. A tile is a builtin tensor of rank 1 or 2 with
// a static shape; element-wise work on it is `arith` and `math`, and control flow is `scf`.
// Only casts, selects and dots take floats of 8 bits, and a cast to one saturates.
// But for `tile.any_row`, `tile.total` and `tile.arrive`, scalars depend only on the arguments and
// on memory that is not written, so any role can follow the control flow.

#ifndef KILN_TILE_TD
#define KILN_TILE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Tile_Dialect : Dialect {
  let name = "tile";
  let cppNamespace = "::kiln::tile";
  let dependentDialects = ["::mlir::arith::ArithDialect"];
  let useDefaultTypePrinterParser = 1;
  let hasConstantMaterializer = 1;
}

class Tile_Op<string mnemonic, list<Trait> traits = []> : Op<Tile_Dialect, mnemonic, traits>;

def Tile_View : TypeDef<Tile_Dialect, "View"> {
  let mnemonic = "view";
  let summary = "a strided array in the caller's memory";
  let description = [{
    Extents and strides are run-time values. The last stride is 1, and a target may ask for aligned
    rows, unless the view is `strided`. A kernel reads a view that it writes only in the branch
    that the last to `tile.arrive` takes.
  }];
  let parameters = (ins "::mlir::Type":$elementType, "unsigned":$rank,
                        DefaultValuedParameter<"bool", "false">:$strided);
  let assemblyFormat = "`<` $elementType `,` $rank (`,` `strided` `=` $strided^)? `>`";
}

defvar Tile_Floats = [F8E4M3FN, F8E5M2, F8E4M3FNUZ, F8E5M2FNUZ, F16, BF16, F32];
def Tile_Scalar : AnyTypeOf<[I1, I8, I16, I32, I64] # Tile_Floats>;
def Tile_Factor : 2DTensorOf<Tile_Floats>;
def Tile_Tile : StaticShapeTensorOf<[Tile_Scalar]>;
def Tile_Matrix : 2DTensorOf<[Tile_Scalar]>;
def Tile_Vector : 1DTensorOf<[Tile_Scalar]>;
def Tile_Value : AnyTypeOf<[Tile_Scalar, Tile_Tile]>;

// The last arguments of every op that touches a view. `tile.load` says what they mean.
defvar Tile_Access = (ins Variadic<I32>:$indices, DenseI32ArrayAttr:$axes, Variadic<I32>:$bounds,
                          Variadic<StaticShapeTensorOf<[I32]>>:$picks,
                          DefaultValuedAttr<DenseI32ArrayAttr, "{}">:$picked_axes);
defvar Tile_AccessFormat = [{
  $view `[` $indices `]` `axes` $axes (`within` `[` $bounds^ `]`)?
  (`pick` `(` $picks^ `:` type($picks) `)` `on` $picked_axes)? attr-dict
}];

// The i64 that counts what has been added somewhere, and how many come before this one.
defvar Tile_Order = (ins I32:$place, Arg<Tile_View, "", [MemRead, MemWrite]>:$counters,
                         Variadic<I32>:$counter);
defvar Tile_OrderFormat = [{
  `as` $place `of` $counters `[` $counter `]` `:` qualified(type($counters)) `,`
}];

def Tile_Combiner : I32EnumAttr<"Combiner", "how a reduction joins two elements", [
  I32EnumAttrCase<"Sum", 0, "sum">, I32EnumAttrCase<"Max", 1, "max">,
  I32EnumAttrCase<"Min", 2, "min">]> {
  let cppNamespace = "::kiln::tile";
}

#endif // KILN_TILE_TD
