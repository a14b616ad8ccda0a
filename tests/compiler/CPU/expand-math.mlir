// RUN: kiln-opt %s --split-input-file --cpu-expand-math \
// RUN:   | FileCheck %s --implicit-check-not='math.{{exp2|log2|tanh|floor|fma}}'

module attributes {cpu.processor = "x86-64-v3"} {
  // CHECK-LABEL: @keeps_instructions
  // CHECK-NEXT: math.floor
  // CHECK-NEXT: math.fma
  func.func @keeps_instructions(%x: vector<8xf32>) -> vector<8xf32> {
    %whole = math.floor %x : vector<8xf32>
    %y = math.fma %x, %x, %whole : vector<8xf32>
    return %y : vector<8xf32>
  }
}

// -----

module attributes {cpu.processor = "x86-64"} {
  // CHECK-LABEL: @expands_calls
  // CHECK: arith.mulf {{.*}} : f64
  func.func @expands_calls(%x: f32) -> f32 {
    %a = math.exp2 %x : f32
    %b = math.log2 %a : f32
    %c = math.tanh %b : f32
    %d = math.floor %c : f32
    %e = math.fma %x, %x, %d : f32
    return %e : f32
  }
}
