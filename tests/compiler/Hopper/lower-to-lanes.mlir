// RUN: kiln-opt %s --hopper-lower-to-lanes | FileCheck %s

!view = !tile.view<bf16, 2>
!ring = !pipe.ring<tensor<128x32xbf16>>
!slot = !pipe.slot<tensor<128x32xbf16>>
!sums = tensor<128x128xf32, [#pipe.spread<2 by 128, 4 by 32, 2, 8 by 4>, #pipe.spread<16, 4 by 1, 2>]>

// CHECK:      llvm.func @kernel(%{{.*}}: !llvm.ptr {llvm.align = 64 : i64, llvm.byval = {{.*}}, nvvm.grid_constant})
// CHECK-SAME:   nvvm.maxntid = array<i32: 384>
// CHECK-COUNT-4: nvvm.mbarrier.init
// CHECK:      nvvm.prefetch tensormap
// CHECK:      nvvm.barrier0

// CHECK:      nvvm.setmaxregister decrease 40
// CHECK:      mbarrier.try_wait.parity
// CHECK:      nvvm.elect.sync
// CHECK:      %[[BYTES:.*]] = arith.constant 8192 : i32
// CHECK:      nvvm.mbarrier.arrive.expect_tx %{{.*}}, %[[BYTES]]
// CHECK:      nvvm.cp.async.bulk.tensor.shared.cluster.global

// CHECK:      nvvm.setmaxregister increase 232
// CHECK:      mbarrier.try_wait.parity
// CHECK:      nvvm.wgmma.fence.aligned
// CHECK:      wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 {{.*}}, $64, $65, 0, 1, 1, 0, 0;
// CHECK:      wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 {{.*}}, $64, $65, 1, 1, 1, 0, 0;
// CHECK:      nvvm.wgmma.commit.group.sync.aligned
// CHECK:      nvvm.wgmma.commit.group.sync.aligned
// CHECK:      nvvm.wgmma.wait.group.sync.aligned 1
// CHECK:      nvvm.wgmma.wait.group.sync.aligned 0
// CHECK:      mbarrier.arrive.shared::cta.b64
func.func @kernel(%v: !view {tile.name = "v"}, %i: i32 {tile.name = "i"})
    attributes {pipe.warpgroups = 2 : i32, pipe.shared_bytes = 16416 : i32} {
  %ring = pipe.ring depth 2 {offset = 0 : i32, barriers = 16384 : i32} : !ring
  pipe.role "loader" {
    pipe.fill %ring, %v[%i, %i] axes [0, 1] {bulk} : !view, !ring
  }
  pipe.role "workers" workers {
    %slot = pipe.acquire %ring : !ring
    %0 = pipe.mma %slot, %slot transposed : !slot, !slot -> !pipe.pending<!sums>
    %1 = pipe.mma %slot, %slot transposed : !slot, !slot -> !pipe.pending<!sums>
    %2 = pipe.await %0 : !pipe.pending<!sums>
    %3 = pipe.await %1 : !pipe.pending<!sums>
    pipe.release %slot : !slot
  }
  return
}
