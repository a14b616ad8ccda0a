// Where an MFMA of 16 x 16 results has each element of D = A B + C, as AMD's Matrix Instruction
// Calculator gives it.
#pragma once

namespace kiln::simulator::mfma {

constexpr int kSide = 16;

struct Place {
  int lane;
  int item; ///< Counted in elements, through the lane's registers of that operand.
};

/// A[i][k] and B[k][i] lie alike. `depth` is the instruction's, 16 or 32.
constexpr Place factorAt(int i, int k, int depth) {
  return {i + kSide * (k / (depth / 4)), k % (depth / 4)};
}

constexpr Place sumAt(int i, int j) { return {j + kSide * (i / 4), i % 4}; }

} // namespace kiln::simulator::mfma
