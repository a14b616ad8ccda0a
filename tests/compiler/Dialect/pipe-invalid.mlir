// RUN: kiln-opt %s --split-input-file --verify-diagnostics

func.func @barrier() {
  pipe.role "loader" {
    // expected-error @below {{only workers run it}}
    pipe.barrier
  }
  return
}

// -----

func.func @send(%x: i32) {
  %box = pipe.mailbox 1
  pipe.role "workers" workers {
    // expected-error @below {{workers leave it to the other roles}}
    pipe.send %box, %x : i32
  }
  return
}

// -----

func.func @nested() {
  pipe.role "loader" {
    // expected-error @below {{it is in no role}}
    %box = pipe.mailbox 1
  }
  return
}

// -----

func.func @receive() {
  %box = pipe.mailbox 1
  // expected-error @below {{has a message of 2 scalars, for a mailbox of 1}}
  %0:2 = pipe.receive %box : i32, i32
  return
}

// -----

func.func @reply() {
  %box = pipe.mailbox 0
  // expected-error @below {{needs a mailbox of its own}}
  pipe.reply %box to %box
  return
}

// -----

func.func @ring() {
  // expected-error @below {{needs at least one slot}}
  %ring = pipe.ring depth 0 : !pipe.ring<tensor<64x64xf16>>
  return
}

// -----

func.func @staging() {
  %staging = pipe.ring : !pipe.ring<tensor<64x32xf8E4M3FN>>
  // expected-error @below {{needs as many elements as its staging ring}}
  %ring = pipe.ring via %staging : !pipe.ring<tensor<64x32xf8E4M3FN>> : !pipe.ring<tensor<64x64xf16>>
  return
}

// -----

func.func @fill(%v: !tile.view<f16, 2>, %i: i32) {
  %ring = pipe.ring : !pipe.ring<tensor<64x64xf16>>
  // expected-error @below {{needs one of the view's axes for each axis of the tile}}
  pipe.fill %ring, %v[%i, %i] axes [1] : !tile.view<f16, 2>, !pipe.ring<tensor<64x64xf16>>
  return
}

// -----

func.func @relay() {
  %ring = pipe.ring : !pipe.ring<tensor<64x64xf16>>
  // expected-error @below {{needs a ring that has a staging ring}}
  pipe.relay %ring part 0 : !pipe.ring<tensor<64x64xf16>>
  return
}

// -----

func.func @read(%slot: !pipe.slot<tensor<64x32xf16>>) {
  // expected-error @below {{must give a tile of shape 32, 64 in 'f16'}}
  %0 = pipe.read %slot transposed : !pipe.slot<tensor<64x32xf16>> -> tensor<64x32xf16>
  return
}

// -----

func.func @fold(%x: tensor<64x32xf32>) {
  // expected-error @below {{must shorten only its axis}}
  %0 = pipe.fold sum %x axis 1 : tensor<64x32xf32> -> tensor<8x4xf32>
  return
}

// -----

func.func @mma(%a: !pipe.slot<tensor<64x32xf16>>) {
  // expected-error @below {{multiplies 32 columns with 64 rows}}
  %0 = pipe.mma %a, %a : !pipe.slot<tensor<64x32xf16>>, !pipe.slot<tensor<64x32xf16>>
      -> !pipe.pending<tensor<64x32xf32>>
  return
}

// -----

func.func @await(%pending: !pipe.pending<tensor<64x32xf32>>) {
  // expected-error @below {{must be in the block that started the dot}}
  %0 = pipe.await %pending : !pipe.pending<tensor<64x32xf32>>
  return
}

// -----

func.func @pour(%ring: !pipe.ring<tensor<64x32xf32>>, %x: !tile.view<f32, 2>, %i: i32) {
  // expected-error @below {{needs the place of one i64}}
  pipe.pour %ring as %i of %x[%i, %i] : !tile.view<f32, 2>, %x[%i, %i] axes [0, 1]
      : !tile.view<f32, 2>, !pipe.ring<tensor<64x32xf32>>
  return
}
