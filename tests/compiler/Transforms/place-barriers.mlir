// RUN: kiln-opt %s --place-barriers | FileCheck %s

!half = tensor<64x64xf16>

// Only what the tensor cores read needs the fence.
// CHECK:      pipe.barrier{{$}}
// CHECK-NEXT: pipe.share
// CHECK-NEXT: pipe.barrier{{$}}
// CHECK-NEXT: pipe.read
// CHECK-NEXT: pipe.barrier{{$}}
// CHECK-NEXT: pipe.share
// CHECK-NEXT: pipe.barrier fence
// CHECK-NEXT: pipe.mma
func.func @kernel(%x: !half) {
  %0 = pipe.share %x : !half -> !pipe.shared<!half>
  %1 = pipe.read %0 transposed : !pipe.shared<!half> -> !half
  %2 = pipe.share %1 : !half -> !pipe.shared<!half>
  %3 = pipe.mma %x, %2 : !half, !pipe.shared<!half> -> !pipe.pending<tensor<64x64xf32>>
  return
}
