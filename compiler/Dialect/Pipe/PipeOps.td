include "compiler/Dialect/Pipe/Pipe.td"

// `offset` and `barriers` are places in shared memory, in bytes, absent until it is allocated.

//===- Roles --------------------------------------------------------------------------------===//

def Pipe_RoleOp : Pipe_Op<"role", [Pipe_WithoutRoles, SingleBlock, NoTerminator]> {
  let summary = "a program that runs beside the kernel's other roles";
  let description = [{
    Workers are the threads that hold tiles, and `late` ones have warpgroups of their own. Every
    other role is a single warp.

    ```mlir
    pipe.role "workers" workers { ... }
    ```
  }];
  let arguments = (ins StrAttr:$name, UnitAttr:$workers, UnitAttr:$late);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$name (`late` $late^)? (`workers` $workers^)? $region attr-dict";
}

def Pipe_NextTicketOp : Pipe_Op<"next_ticket"> {
  let summary = "this block's first ticket, or the one after `previous`";
  let arguments = (ins Optional<I32>:$previous);
  let results = (outs I32:$result);
  let assemblyFormat = "(`after` $previous^)? attr-dict";
}

def Pipe_OwnRowsOp : Pipe_Op<"own_rows", [Pure]> {
  let summary = "the first and the last of a tile's `rows` that this warpgroup holds";
  let arguments = (ins I32Attr:$rows);
  let results = (outs I32:$first, I32:$last);
  let assemblyFormat = "$rows attr-dict";
  let hasVerifier = 1;
}

def Pipe_OwnStartOp : Pipe_Op<"own_start", [Pure]> {
  let summary = "where a loop starts: at `own` for this warpgroup, at `common` for other roles";
  let arguments = (ins I32:$common, I32:$own);
  let results = (outs I32:$result);
  let assemblyFormat = "$common `,` $own attr-dict";
}

def Pipe_BarrierOp : Pipe_Op<"barrier", [Pipe_ForWorkers]> {
  let summary = "waits for all workers; with `fence`, dots too see what they wrote before it";
  let arguments = (ins UnitAttr:$fence);
  let assemblyFormat = "(`fence` $fence^)? attr-dict";
}

def Pipe_TakeTurnOp : Pipe_Op<"take_turn", [Pipe_ForWorkers]> {
  let summary = "waits until the warpgroup before this one passes the turn";
  let assemblyFormat = "attr-dict";
}

def Pipe_PassTurnOp : Pipe_Op<"pass_turn", [Pipe_ForWorkers]> {
  let summary = "lets the next warpgroup take its turn";
  let assemblyFormat = "attr-dict";
}

//===- Mailboxes ----------------------------------------------------------------------------===//

def Pipe_MailboxOp : Pipe_Op<"mailbox", [Pipe_WithoutRoles, MemoryEffects<[MemAlloc]>]> {
  let summary = "declares a mailbox, for messages of up to `length` scalars";
  let arguments = (ins I32Attr:$length, OptionalAttr<I32Attr>:$offset);
  let results = (outs Pipe_Mailbox:$result);
  let assemblyFormat = "$length attr-dict";
}

def Pipe_SendOp : Pipe_Op<"send", [Pipe_ForWarps]> {
  let summary = "posts a message, or its first scalars, in a mailbox that is new or drained";
  let arguments = (ins Pipe_Mailbox:$mailbox, Variadic<Tile_Scalar>:$message);
  let assemblyFormat = "$mailbox (`,` $message^ `:` type($message))? attr-dict";
  let hasVerifier = 1;
}

def Pipe_ReceiveOp : Pipe_Op<"receive"> {
  let summary = "waits for the next message; each role that receives gets every message";
  let arguments = (ins Pipe_Mailbox:$mailbox);
  let results = (outs Variadic<Tile_Scalar>:$message);
  let assemblyFormat = "$mailbox attr-dict (`:` type($message)^)?";
  let hasVerifier = 1;
}

def Pipe_RecallOp : Pipe_Op<"recall"> {
  let summary = "gives again the message that this role received last";
  let description = [{
    Its mailbox keeps two messages. The one after the next is sent only when every role has the
    next, and so is done with this one.
  }];
  let arguments = (ins Pipe_Mailbox:$mailbox);
  let results = (outs Variadic<Tile_Scalar>:$message);
  let assemblyFormat = "$mailbox attr-dict `:` type($message)";
  let hasVerifier = 1;
}

def Pipe_ReplyOp : Pipe_Op<"reply"> {
  let summary = "sends an empty message, once for each that this role has received from `to`";
  let arguments = (ins Pipe_Mailbox:$mailbox, Pipe_Mailbox:$to);
  let assemblyFormat = "$mailbox `to` $to attr-dict";
  let hasVerifier = 1;
}

def Pipe_DrainOp : Pipe_Op<"drain", [Pipe_ForWarps]> {
  let summary = "waits until every receiver has the last message";
  let arguments = (ins Pipe_Mailbox:$mailbox);
  let assemblyFormat = "$mailbox attr-dict";
}

//===- Rings --------------------------------------------------------------------------------===//

def Pipe_RingOp : Pipe_Op<"ring", [Pipe_WithoutRoles, MemoryEffects<[MemAlloc]>]> {
  let summary = "declares a ring of `depth` slots; with no depth, allocation chooses one";
  let description = [{
    What is fetched into a ring with a `staging` ring lands in that one, and `pipe.relay` brings it
    here. The last `ones` rows of each slot hold ones, and nothing that is fetched lands there.
  }];
  let arguments = (ins Optional<Pipe_Ring>:$staging, OptionalAttr<I32Attr>:$depth,
                       OptionalAttr<I32Attr>:$offset, OptionalAttr<I32Attr>:$barriers,
                       DefaultValuedAttr<I32Attr, "0">:$ones);
  let results = (outs Pipe_Ring:$result);
  let builders = [OpBuilder<(ins "::mlir::RankedTensorType":$tile, "::mlir::IntegerAttr":$depth,
                                 CArg<"::mlir::Value", "{}">:$staging), [{
    build($_builder, $_state, $_builder.getType<RingType>(tile), staging, depth, nullptr, nullptr);
  }]>];
  let assemblyFormat = [{
    (`depth` $depth^)? (`via` $staging^ `:` qualified(type($staging)))? attr-dict
    `:` qualified(type($result))
  }];
  let hasVerifier = 1;
}

defvar Pipe_Place = !con((ins Tile_View:$view), Tile_Access);
defvar Pipe_PlaceFormat = !strconcat(Tile_AccessFormat, "`:` qualified(type($view))");

def Pipe_SlotOfRing : TypesMatchWith<"a slot of the ring", "ring", "result",
    "SlotType::get($_self.getContext(), ::llvm::cast<RingType>($_self).getTile())">;

def Pipe_FetchOp : Pipe_Op<"fetch", [AttrSizedOperandSegments, Pipe_SlotOfRing]> {
  let summary = "a `tile.load` into a ring, rounded to its type; roles make it a fill and an acquire";
  let description = [{
    With `bulk`, its rows are aligned, and can move many bytes at a time.
  }];
  let arguments = !con((ins Pipe_Ring:$ring, UnitAttr:$bulk), Pipe_Place);
  let results = (outs Pipe_Slot:$result);
  let assemblyFormat = !strconcat("$ring `,` ", Pipe_PlaceFormat, " `,` qualified(type($ring))");
  let hasVerifier = 1;
}

def Pipe_FillOp : Pipe_Op<"fill", [Pipe_ForWarps, AttrSizedOperandSegments]> {
  let summary = "waits until the ring's next slot is free, and starts a load into it";
  let arguments = !con((ins Pipe_Ring:$ring, UnitAttr:$bulk), Pipe_Place);
  let assemblyFormat = !strconcat("$ring `,` ", Pipe_PlaceFormat, " `,` qualified(type($ring))");
  let hasVerifier = 1;
}

def Pipe_PutOp : Pipe_Op<"put", [Pipe_ForWorkers]> {
  let summary = "waits until the ring's next slot is free, and writes a tile there for another role";
  let arguments = (ins Pipe_Ring:$ring, Tile_Tile:$source);
  let assemblyFormat = "$ring `,` $source attr-dict `:` qualified(type($ring)) `,` type($source)";
  let hasVerifier = 1;
}

def Pipe_PourOp : Pipe_Op<"pour", [Pipe_ForWarps, AttrSizedOperandSegments]> {
  let summary = "a `tile.add_in_order` of the tile that is put in the ring's next slot";
  let description = "With `bulk`, its rows are aligned, and can move many bytes at a time.";
  let arguments = !con((ins Pipe_Ring:$ring, UnitAttr:$bulk), Tile_Order,
                       (ins Arg<Tile_View, "", [MemWrite]>:$view), Tile_Access);
  let assemblyFormat = !strconcat("$ring ", Tile_OrderFormat, Pipe_PlaceFormat,
                                  " `,` qualified(type($ring))");
  let hasVerifier = 1;
}

def Pipe_LandOp : Pipe_Op<"land", [Pipe_WithoutRoles]> {
  let summary = "with no roles, waits until this thread's part of the ring's last fill is there";
  let description = [{
    Workers that fill their own rings wait for nothing in a fill or an acquire. Barriers do that:
    one before each fill, and one between this and the acquire.
  }];
  let arguments = (ins Pipe_Ring:$ring);
  let assemblyFormat = "$ring attr-dict `:` qualified(type($ring))";
}

def Pipe_RelayOp : Pipe_Op<"relay", [Pipe_ForWarps]> {
  let summary = "one warp's part in bringing a staged tile to the ring's next slot";
  let description = [{
    It waits for both slots, and hands both on. For a ring in f16 it widens the tile, and for one in
    fp8 it transposes it. The staged rows then come to lie in the order in which a dot takes the
    columns of a left operand in registers, so only such a dot may read the result.
  }];
  let arguments = (ins Pipe_Ring:$ring, I32Attr:$part);
  let assemblyFormat = "$ring `part` $part attr-dict `:` qualified(type($ring))";
  let hasVerifier = 1;
}

def Pipe_AcquireOp : Pipe_Op<"acquire", [Pipe_SlotOfRing]> {
  let summary = "waits until the ring's next slot is full";
  let arguments = (ins Pipe_Ring:$ring);
  let results = (outs Pipe_Slot:$result);
  let assemblyFormat = "$ring attr-dict `:` qualified(type($ring))";
}

def Pipe_ReleaseOp : Pipe_Op<"release"> {
  let summary = "gives a slot back to its ring";
  let arguments = (ins Pipe_Slot:$slot);
  let assemblyFormat = "$slot attr-dict `:` qualified(type($slot))";
}

//===- Between registers and shared memory --------------------------------------------------===//

def Pipe_ShareOp : Pipe_Op<"share", [Pipe_ForWorkers]> {
  let summary = "writes a tile to shared memory; needs a barrier on either side";
  let arguments = (ins Tile_Tile:$source, OptionalAttr<I32Attr>:$offset);
  let results = (outs Pipe_Shared:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `->` qualified(type($result))";
  let hasVerifier = 1;
}

def Pipe_ReadOp : Pipe_Op<"read", [Pipe_ForWorkers, MemoryEffects<[MemRead]>]> {
  let summary = "reads a tile in shared memory, or its transpose, into any layout";
  let description = "With an `origin`, it reads what `tile.window` would give.";
  let arguments = (ins AnyTypeOf<[Pipe_Slot, Pipe_Shared]>:$source, UnitAttr:$transposed,
                       OptionalAttr<DenseI32ArrayAttr>:$origin);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = [{
    $source (`transposed` $transposed^)? attr-dict `:` type($source) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Pipe_PeekOp : Pipe_Op<"peek", [Pipe_ForWorkers, MemoryEffects<[MemRead]>]> {
  let summary = "reads a slot of one element as a scalar";
  let arguments = (ins Pipe_Slot:$slot);
  let results = (outs Tile_Scalar:$result);
  let assemblyFormat = "$slot attr-dict `:` qualified(type($slot)) `->` type($result)";
  let hasVerifier = 1;
}

def Pipe_BulkStoreOp : Pipe_Op<"bulk_store", [Pipe_ForWorkers, AttrSizedOperandSegments]> {
  let summary = "a `tile.store` by way of shared memory, `columns` columns at a time";
  let arguments = !con((ins Tile_Matrix:$value, OptionalAttr<I32Attr>:$columns,
                            OptionalAttr<I32Attr>:$offset, Arg<Tile_View, "", [MemWrite]>:$view),
                       Tile_Access);
  let assemblyFormat = !strconcat("$value `,` ", Pipe_PlaceFormat, " `,` type($value)");
  let hasVerifier = 1;
}

def Pipe_FoldOp : Pipe_Op<"fold", [Pipe_ForWorkers, Pure, SameOperandsAndResultElementType]> {
  let summary = "part of a reduction: folds those digits of an axis that the result's layout lacks";
  let description = [{
    Keeping `4 by 1` of `<16, 4 by 1, 2>` leaves each thread the sum of its own columns:

    ```mlir
    %sums = pipe.fold sum %x axis 1 : tensor<128x128xf32, [#rows, #pipe.spread<16, 4 by 1, 2>]>
                                   -> tensor<128x4xf32, [#rows, #pipe.spread<4 by 1>]>
    ```
  }];
  let arguments = (ins Tile_Combiner:$combiner, Tile_Matrix:$source, I32Attr:$axis);
  let results = (outs Tile_Matrix:$result);
  let assemblyFormat = [{
    $combiner $source `axis` $axis attr-dict `:` type($source) `->` type($result)
  }];
  let hasVerifier = 1;
}

//===- Dots ---------------------------------------------------------------------------------===//

def Pipe_MmaOp : Pipe_Op<"mma", [Pipe_ForWorkers]> {
  let summary = "starts a `tile.dot` on the tensor cores, which read its operands until it ends";
  let description = [{
    ```mlir
    %0 = pipe.mma %a, %b transposed : !pipe.slot<tensor<128x64xbf16>>,
        !pipe.slot<tensor<80x64xbf16>> -> !pipe.pending<tensor<128x80xf32>>
    ```

    If its `pipe.await` gives sums, it is also a `tile.dot_sum`, by way of ones that follow the
    right operand. It then has no `acc`.
  }];
  let arguments = (ins AnyTypeOf<[Tile_Matrix, Pipe_Slot, Pipe_Shared]>:$lhs,
                       AnyTypeOf<[Pipe_Slot, Pipe_Shared]>:$rhs, Optional<Tile_Matrix>:$acc,
                       UnitAttr:$lhs_transposed, UnitAttr:$rhs_transposed,
                       DefaultValuedAttr<I32Attr, "0">:$stage);
  let results = (outs Pipe_Pending:$result);
  let assemblyFormat = [{
    $lhs (`transposed` $lhs_transposed^)? `,` $rhs (`transposed` $rhs_transposed^)? (`,` $acc^)?
    attr-dict `:` type($lhs) `,` type($rhs) (`,` type($acc)^)? `->` qualified(type($result))
  }];
  let hasVerifier = 1;
}

def Pipe_AwaitOp : Pipe_Op<"await", [TypesMatchWith<"the pending tile", "pending", "result",
    "::llvm::cast<PendingType>($_self).getTile()">]> {
  let summary = "waits for a `pipe.mma` of the same block; dots end in the order they start";
  let description = [{
    With a `promotion`, which is a factor and a total, it gives `fma(product, factor, total)`. The
    product then never needs to be whole, and a target may compute it a part at a time.
  }];
  let arguments = (ins Pipe_Pending:$pending, Variadic<Tile_Matrix>:$promotion);
  let results = (outs Tile_Matrix:$result, Optional<Tile_Vector>:$sums);
  let assemblyFormat = [{
    $pending (`promote` `(` $promotion^ `:` type($promotion) `)`)? attr-dict
    `:` qualified(type($pending)) (`sums` type($sums)^)?
  }];
  let extraClassDeclaration = [{
    MmaOp getMma();
  }];
  let hasVerifier = 1;
}
