// RUN: kiln-opt %s --split-f32-dots | FileCheck %s

!wide = tensor<64x64xf32>
!half = tensor<64x64xbf16>

// CHECK-LABEL: @wide
// CHECK:         tile.dot %{{[0-9]+}}, %{{[0-9]+}} : tensor<64x64xbf16>
// CHECK-COUNT-5: tile.dot %{{[0-9]+}}, %{{[0-9]+}}, %{{[0-9]+}} : tensor<64x64xbf16>
// CHECK-NEXT:    arith.addf %{{[0-9]+}}, %arg2
// CHECK-NOT:     math.tanh
func.func @wide(%a: !wide, %b: !wide, %acc: !wide) -> !wide {
  %c = tile.dot %a, %b, %acc : !wide, !wide -> !wide
  %t = math.tanh %c : !wide
  return %t : !wide
}

// CHECK-LABEL: @half
// CHECK-NEXT: tile.dot %arg0, %arg1
// CHECK-NEXT: math.tanh
func.func @half(%a: !half, %b: !half) -> !wide {
  %c = tile.dot %a, %b : !half, !half -> !wide
  %t = math.tanh %c : !wide
  return %t : !wide
}
