include "compiler/Dialect/Tile/Tile.td"

//===- Making and reshaping tiles -----------------------------------------------------------===//

def Tile_ArangeOp : Tile_Op<"arange", [Pure]> {
  let summary = "the integers 0, 1, ... n - 1";
  let results = (outs 1DTensorOf<[I32]>:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

def Tile_SplatOp : Tile_Op<"splat", [Pure, TypesMatchWith<"a scalar of the element type",
    "result", "source", "::mlir::getElementTypeOrSelf($_self)">]> {
  let summary = "a tile with one scalar in every place";
  let arguments = (ins Tile_Scalar:$source);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$source attr-dict `:` type($result)";
  let hasFolder = 1;
}

class Tile_ShapeOp<string mnemonic> : Tile_Op<mnemonic, [Pure, SameOperandsAndResultElementType]> {
  let results = (outs Tile_Matrix:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `->` type($result)";
  let hasFolder = 1;
  let hasVerifier = 1;
}

def Tile_ExpandOp : Tile_ShapeOp<"expand"> {
  let summary = "a vector as one row (`axis` 0 is the new one) or one column (`axis` 1)";
  let arguments = (ins Tile_Vector:$source, I32Attr:$axis);
  let assemblyFormat = "$source `axis` $axis attr-dict `:` type($source) `->` type($result)";
}

def Tile_BroadcastOp : Tile_ShapeOp<"broadcast"> {
  let summary = "repeats a matrix along its axes of size one";
  let arguments = (ins Tile_Matrix:$source);
}

def Tile_TransposeOp : Tile_ShapeOp<"transpose"> {
  let summary = "exchanges rows and columns";
  let arguments = (ins Tile_Matrix:$source);
}

def Tile_WindowOp : Tile_ShapeOp<"window"> {
  let summary = "the part of a matrix from `origin` on, as if the matrix repeated along both axes";
  let description = [{
    Slices, concatenation and running sums are made of this.

    ```mlir
    %right = tile.window %x at [0, 32] : tensor<8x64xf32> -> tensor<8x32xf32>
    ```
  }];
  let arguments = (ins Tile_Matrix:$source, DenseI32ArrayAttr:$origin);
  let assemblyFormat = "$source `at` $origin attr-dict `:` type($source) `->` type($result)";
}

//===- Arithmetic on each element -----------------------------------------------------------===//

class Tile_FromF32Op<string mnemonic, Type element> : Tile_Op<mnemonic, [Pure, Elementwise]> {
  let arguments = (ins AnyTypeOf<[F32, TensorOf<[F32]>]>:$source);
  let results = (outs AnyTypeOf<[element, TensorOf<[element]>]>:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `->` type($result)";
}

def Tile_BitsOp : Tile_FromF32Op<"bits", I32> {
  let summary = "the bits of a float, which for every NaN are those of the highest integer";
}

def Tile_RoundToByteOp : Tile_FromF32Op<"round_to_byte", I8> {
  let summary = "the nearest of 0 to 255, as an unsigned byte; ties go to even, and NaN to 0";
}

//===- Arithmetic across elements -----------------------------------------------------------===//

def Tile_ReduceOp : Tile_Op<"reduce", [Pure, SameOperandsAndResultElementType]> {
  let summary = "folds one axis of a matrix away, in any order";
  let description = [{
    `max` and `min` pass over NaN, as `arith.maxnumf` does, and take integers as signed.

    ```mlir
    %peak = tile.reduce max %x axis 1 : tensor<128x80xf32> -> tensor<128xf32>
    ```
  }];
  let arguments = (ins Tile_Combiner:$combiner, 2DTensorOf<[I32, I64, F32]>:$source, I32Attr:$axis);
  let results = (outs Tile_Vector:$result);
  let assemblyFormat = [{
    $combiner $source `axis` $axis attr-dict `:` type($source) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Tile_TotalOp : Tile_Op<"total", [Pure, SameOperandsAndResultElementType]> {
  let summary = "folds a vector into a scalar, as `tile.reduce` would";
  let arguments = (ins Tile_Combiner:$combiner, 1DTensorOf<[I32, I64, F32]>:$source);
  let results = (outs Tile_Scalar:$result);
  let assemblyFormat = "$combiner $source attr-dict `:` type($source) `->` type($result)";
}

def Tile_ScanOp : Tile_Op<"scan", [Pure, AllTypesMatch<["source", "result"]>]> {
  let summary = "the sum of each element and all before it, or all after it, in any order";
  let arguments = (ins 1DTensorOf<[I32, I64, F32]>:$source, UnitAttr:$reverse);
  let results = (outs Tile_Vector:$result);
  let assemblyFormat = "$source (`reverse` $reverse^)? attr-dict `:` type($result)";
}

def Tile_DotOp : Tile_Op<"dot", [Pure,
    OptionalTypesMatchWith<"an accumulator of the result's type", "result", "acc", "$_self">]> {
  let summary = "a matrix product, summed in f32 onto an optional accumulator";
  let description = [{
    `stage` comes from the schedule and leaves the meaning alone: a dot of stage 1 runs beside the
    next iteration's dots of stage 0.

    With `interleaved`, each 16 rows of `rhs` meet the columns 0, 1, 8, 9, 2, 3, 10, 11 ... of `lhs`.

    ```mlir
    %c = tile.dot %a, %b, %acc : tensor<128x64xbf16>, tensor<64x256xbf16> -> tensor<128x256xf32>
    ```
  }];
  let arguments = (ins Tile_Factor:$lhs, Tile_Factor:$rhs,
                       Optional<2DTensorOf<[F32]>>:$acc, DefaultValuedAttr<I32Attr, "0">:$stage,
                       DefaultValuedAttr<BoolAttr, "false">:$interleaved);
  let results = (outs 2DTensorOf<[F32]>:$result);
  let assemblyFormat = [{
    $lhs `,` $rhs (`,` $acc^)? attr-dict `:` type($lhs) `,` type($rhs) `->` type($result)
  }];
  let extraClassDeclaration = "static bool canInterleave(::mlir::RankedTensorType lhs);";
  let hasVerifier = 1;
}

def Tile_DotSumOp : Tile_Op<"dot_sum", [Pure]> {
  let summary = "a `tile.dot` with a column of ones: each row's sum, to a dot's precision";
  let arguments = (ins Tile_Factor:$source);
  let results = (outs 1DTensorOf<[F32]>:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `->` type($result)";
  let hasVerifier = 1;
}

//===- Memory -------------------------------------------------------------------------------===//

def Tile_ExtentOp : Tile_Op<"extent", [Pure]> {
  let summary = "the length of one axis of a view";
  let arguments = (ins Tile_View:$view, I32Attr:$axis);
  let results = (outs I32:$result);
  let assemblyFormat = "$view `axis` $axis attr-dict `:` qualified(type($view))";
  let hasVerifier = 1;
}

def Tile_LoadOp : Tile_Op<"load", [AttrSizedOperandSegments]> {
  let summary = "reads a tile or a scalar; elements outside the view are zero";
  let description = [{
    `indices` place the first element, one for each axis of the view, and may be negative. `axes`
    names, in rising order, the axis of the view that each axis of the tile runs along. `bounds`
    narrows the view along the first of those, or both, to a lower and an exclusive upper index.

    ```mlir
    %rows = tile.load %x[%i, %start, %j, %c0] axes [1, 3] within [%first, %end]
        : !tile.view<bf16, 4> -> tensor<128x64xbf16>
    ```

    In a gather, the tile's leading axes are those of the `picks`, which all have one shape, and
    `axes` covers only the rest. Each pick is added to the index of its axis of the view.

    ```mlir
    %rows = tile.load %x[%c0, %c0, %j, %c0] axes [3]
        pick (%pages, %slots : tensor<128xi32>, tensor<128xi32>) on [0, 1]
        : !tile.view<bf16, 4> -> tensor<128x64xbf16>
    ```
  }];
  let arguments = !con((ins Arg<Tile_View, "", [MemRead]>:$view), Tile_Access);
  let results = (outs Tile_Value:$result);
  let assemblyFormat = !strconcat(Tile_AccessFormat,
                                  "`:` qualified(type($view)) `->` type($result)");
  let hasVerifier = 1;
}

def Tile_PinOp : Tile_Op<"pin", [SameOperandsAndResultShape, SameOperandsAndResultElementType]> {
  let summary = "the same tile, whose load has ended in every thread before any later store starts";
  let description = [{
    Loads are otherwise moved, repeated and left in flight at will. So each from a view that the
    kernel also stores to is used only through this.
  }];
  let arguments = (ins Tile_Tile:$source);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `->` type($result)";
}

def Tile_StoreOp : Tile_Op<"store", [AttrSizedOperandSegments]> {
  let summary = "writes a tile or a scalar; elements outside the view are dropped";
  let description = [{
    Addressed like `tile.load`. Of elements that are picked for one place, any may end up there.
    With a `combiner`, each f32 or i32 element is joined atomically with what is there instead.

    ```mlir
    tile.store sum %part, %total[%row, %c0] axes [0, 1] : tensor<64x64xf32>, !tile.view<f32, 2>
    ```
  }];
  let arguments = !con((ins Tile_Value:$value, OptionalAttr<Tile_Combiner>:$combiner,
                            Arg<Tile_View, "", [MemWrite]>:$view), Tile_Access);
  let assemblyFormat = !strconcat("($combiner^)? $value `,` ", Tile_AccessFormat,
                                  "`:` type($value) `,` qualified(type($view))");
  let hasVerifier = 1;
}

//===- Working together ---------------------------------------------------------------------===//

def Tile_ArriveOp : Tile_Op<"arrive", [AttrSizedOperandSegments]> {
  let summary = "counts a ticket in at one i64, and tells whether it is the last of `count`";
  let description = [{
    The last one sees all that the others stored before they arrived. None waits. The i64 may hold
    anything at first, and outside the view nobody is last. A crew arrives together, and counts once.
  }];
  let arguments = !con((ins I32:$count, Arg<Tile_View, "", [MemRead, MemWrite]>:$view), Tile_Access);
  let results = (outs I1:$result);
  let assemblyFormat = !strconcat("$count `,` ", Tile_AccessFormat, "`:` qualified(type($view))");
  let hasVerifier = 1;
}

def Tile_AddInOrderOp : Tile_Op<"add_in_order", [AttrSizedOperandSegments]> {
  let summary = "adds a matrix to memory once `place` others have been, and then counts itself";
  let description = [{
    The first overwrites. If the counter is outside its view, nothing is written. Those before it
    must come from earlier tickets, or from earlier in this one. Every ticket of such a kernel is
    drawn by a block or a thread that is already running, so the lowest one can always go on.

    ```mlir
    tile.add_in_order %part as %n of %counts[%i] : !tile.view<i64, 1>,
        %total[%row, %c0] axes [0, 1] : tensor<64x64xf32>, !tile.view<f32, 2>
    ```
  }];
  let arguments = !con((ins 2DTensorOf<[F32]>:$value), Tile_Order,
                       (ins Arg<Tile_View, "", [MemWrite]>:$view), Tile_Access);
  let assemblyFormat = !strconcat("$value ", Tile_OrderFormat, Tile_AccessFormat,
                                  "`:` type($value) `,` qualified(type($view))");
  let hasVerifier = 1;
}

def Tile_SayOp : Tile_Op<"say"> {
  let summary = "adds text, and then a scalar or a tile of f32 or i64, to this thread's message";
  let arguments = (ins StrAttr:$text, Optional<AnyType>:$number);
  let assemblyFormat = "$text (`,` $number^ `:` type($number))? attr-dict";
}

def Tile_TellOp : Tile_Op<"tell"> {
  let summary = "prints that message, or with `fails` makes it the launch's error";
  let arguments = (ins UnitAttr:$fails);
  let assemblyFormat = "(`fails` $fails^)? attr-dict";
}

def Tile_MemberOp : Tile_Op<"member", [Pure]> {
  let summary = "which of the crew this is";
  let description = [{
    If a kernel has the attribute `tile.crew`, so many members run each ticket, with tiles of their
    own.
  }];
  let results = (outs I32:$result);
  let assemblyFormat = "attr-dict";
}

def Tile_PoolOp : Tile_Op<"pool", [SameOperandsAndResultElementType]> {
  let summary = "what each member gives: all of a vector, or this member's share of the columns";
  let description = [{
    The whole crew must reach it.

    ```mlir
    %parts:2 = tile.pool %x : tensor<8x64xf32> -> tensor<8x32xf32>, tensor<8x32xf32>
    ```
  }];
  let arguments = (ins Tile_Tile:$source);
  let results = (outs Variadic<Tile_Tile>:$parts);
  let assemblyFormat = "$source attr-dict `:` type($source) `->` type($parts)";
  let hasVerifier = 1;
}

//===- Control ------------------------------------------------------------------------------===//

def Tile_TicketsOp : Tile_Op<"tickets", [RecursiveMemoryEffects, SingleBlock, NoTerminator]> {
  let summary = "runs its body once for each ticket below `count`, in parallel";
  let description = [{
    Tickets start in rising order and carry no values to one another. A kernel has one such loop, at
    its top level, and all its stores lie inside.

    ```mlir
    tile.tickets %count {
    ^bb0(%ticket: i32):
    }
    ```
  }];
  let arguments = (ins I32:$count);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$count $region attr-dict";
  let skipDefaultBuilders = 1;
  let builders = [OpBuilder<(ins "::mlir::Value":$count), [{
    $_state.addOperands(count);
    $_state.addRegion()->emplaceBlock().addArgument(count.getType(), $_state.location);
  }]>];
  let extraClassDeclaration = [{
    ::mlir::Value getTicket() { return getBody()->getArgument(0); }
  }];
}

def Tile_AnyRowOp : Tile_Op<"any_row", [Pure]> {
  let summary = "the condition of a row-wise `scf.if`";
  let description = [{
    True for every row where `rows` is, or has a column that is, and maybe for others.
    The branches hold only arithmetic within rows, and yield only tiles of that many rows.
  }];
  let arguments = (ins TensorOf<[I1]>:$rows);
  let results = (outs I1:$result);
  let assemblyFormat = "$rows attr-dict `:` type($rows)";
}

def Tile_SkipTicketUnlessOp : Tile_Op<"skip_ticket_unless", [HasParent<"TicketsOp">]> {
  let summary = "allows this ticket to be left out when `needed` is false";
  let description = [{
    This is the author's promise that such a ticket changes nothing; it may still run.
  }];
  let arguments = (ins I1:$needed);
  let assemblyFormat = "$needed attr-dict";
  let hasCanonicalizeMethod = 1;
}

def Tile_SkipUnlessOp : Tile_Op<"skip_unless"> {
  let summary = "allows an iteration to be left out when `mask` is false everywhere";
  let description = [{
    This is the author's promise that such an iteration changes nothing; it may still run.
    `iteration` is the counter of the `scf.for` that the promise is about. If that loop is replaced
    by its body, the promise is dropped, and does not pass to the loop around it. With
    `by_row` it holds for each row of the mask, and that row of what the loop carries.

    ```mlir
    tile.skip_unless %mask in %i : tensor<128x64xi1>
    ```
  }];
  let arguments = (ins TensorOf<[I1]>:$mask, Optional<I32>:$iteration, UnitAttr:$by_row);
  let assemblyFormat = "$mask (`in` $iteration^)? attr-dict `:` type($mask)";
  let extraClassDeclaration = [{
    /// Null if the loop is gone.
    ::mlir::scf::ForOp getLoop();
  }];
  let hasCanonicalizeMethod = 1;
}

def Tile_ShownRowsOp : Tile_Op<"shown_rows"> {
  let summary = "what is left of a `tile.skip_unless` by row, once its mask has been judged";
  let description = [{
    Of the carried tiles that have `height` rows, this `iteration` changes at most those from
    `first` to before `end`. It stands before all of the iteration's tiles.
  }];
  let arguments = (ins I32:$first, I32:$end, I64Attr:$height, I32:$iteration);
  let assemblyFormat = "$first `to` $end `of` $height `in` $iteration attr-dict";
}
