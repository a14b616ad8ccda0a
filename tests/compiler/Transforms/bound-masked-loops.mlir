// RUN: kiln-opt %s --bound-masked-loops --canonicalize --cse | FileCheck %s
// RUN: kiln-opt %s --bound-masked-loops=by-warpgroup --canonicalize --cse \
// RUN:   | FileCheck %s --check-prefix OWN

// The mask is `arange(64) // 4 == i - 8`, so only iterations 8 to 23 show anything.
// CHECK-LABEL: func.func @through_a_quotient(
// CHECK:       %[[BEGIN:.*]]:2 = scf.while
// CHECK:         %[[MIDDLE:.*]] = arith.shrui
// CHECK:         %[[LAST:.*]] = arith.subi %[[MIDDLE]], %c8_i32
// CHECK:         arith.cmpi sge, %[[LAST]], %c0_i32
// CHECK:       %[[END:.*]]:2 = scf.while (%{{.*}} = %[[BEGIN]]#0,
// CHECK:         %[[MIDDLE:.*]] = arith.shrui
// CHECK:         %[[FIRST:.*]] = arith.subi %[[MIDDLE]], %c8_i32
// CHECK:         arith.cmpi sgt, %[[FIRST]], %c15_i32
// CHECK:       scf.for %{{.*}} = %[[BEGIN]]#0 to %[[END]]#0
// CHECK-NOT:     tile.skip_unless
func.func @through_a_quotient(%out: !tile.view<i32, 1>, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %fours = arith.constant dense<4> : tensor<64xi32>
  %arange = tile.arange : tensor<64xi32>
  %groups = arith.floordivsi %arange, %fours : tensor<64xi32>
  scf.for %i = %c0 to %n step %c1 : i32 {
    %group = arith.subi %i, %c8 : i32
    %is = tile.splat %group : tensor<64xi32>
    %mask = arith.cmpi eq, %groups, %is : tensor<64xi32>
    tile.skip_unless %mask in %i : tensor<64xi1>
    tile.store %i, %out[%i] axes [] : i32, !tile.view<i32, 1>
  }
  return
}

// CHECK-LABEL: func.func @searches_once_for_an_outer_loop(
// CHECK-COUNT-2: scf.while
// CHECK:         scf.for
// CHECK-NEXT:      scf.for
func.func @searches_once_for_an_outer_loop(%out: !tile.view<i32, 1>, %n: i32, %last: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  scf.for %outer = %c0 to %n step %c1 : i32 {
    scf.for %i = %c0 to %n step %c1 : i32 {
      %shows = arith.cmpi slt, %i, %last : i32
      %mask = tile.splat %shows : tensor<64xi1>
      tile.skip_unless %mask in %i : tensor<64xi1>
      tile.store %outer, %out[%i] axes [] : i32, !tile.view<i32, 1>
    }
  }
  return
}

// One arange numbers both axes of `column + 128 - i <= row`. Only as rows is it a warpgroup's own.
// CHECK-LABEL: func.func @by_row(
// CHECK-NOT:   pipe.own
// OWN-LABEL:   func.func @by_row(
// OWN:         %{{.*}}, %[[LAST:.*]] = pipe.own_rows 128
// OWN:         %[[FIRST_SEEN:.*]] = scf.while (%[[I:.*]] = %c0_i32)
// OWN:           %[[LOWEST:.*]] = arith.subi %c128_i32, %[[I]]
// OWN:           arith.cmpi slt, %[[LAST]], %[[LOWEST]]
// OWN:         %[[START:.*]] = pipe.own_start %c0_i32, %[[FIRST_SEEN]]
// OWN:         scf.for %{{.*}} = %[[START]] to
func.func @by_row(%out: !tile.view<i32, 1>, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c128 = arith.constant 128 : i32
  %arange = tile.arange : tensor<128xi32>
  %down = tile.expand %arange axis 1 : tensor<128xi32> -> tensor<128x1xi32>
  %rows = tile.broadcast %down : tensor<128x1xi32> -> tensor<128x128xi32>
  %across = tile.expand %arange axis 0 : tensor<128xi32> -> tensor<1x128xi32>
  %columns = tile.broadcast %across : tensor<1x128xi32> -> tensor<128x128xi32>
  scf.for %i = %c0 to %n step %c1 : i32 {
    %shift = arith.subi %c128, %i : i32
    %shifts = tile.splat %shift : tensor<128x128xi32>
    %keys = arith.addi %columns, %shifts : tensor<128x128xi32>
    %mask = arith.cmpi sle, %keys, %rows : tensor<128x128xi32>
    tile.skip_unless %mask in %i {by_row} : tensor<128x128xi1>
    tile.store %i, %out[%c0] axes [] : i32, !tile.view<i32, 1>
  }
  return
}
