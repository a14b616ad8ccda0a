// What one run gives its kernels, by the names of their parameters.
#pragma once

#include <functional>

#include "runtime/Attention/Run/Name.h"
#include "runtime/Attention/Run/Tensors.h"

namespace kiln::attention {

/// Lives on the stack, so that a run allocates nothing. The latest value of a name counts.
class Operands {
public:
  enum class Use : uint8_t { Unchecked, Read, Written };

  struct Operand {
    Use use;
    kiln_argument argument; ///< Of a tensor, it points to `tensor`.
    Tensor tensor;
  };

  /// It also has the names of `outer`, which must outlive it.
  explicit Operands(const Operands *outer = nullptr)
      : captures(outer ? outer->captures : std::span<const kiln_capture>()), outer(outer) {}
  Operands(const Operands &) = delete;
  Operands &operator=(const Operands &) = delete;

  const Tensor &add(Name name, const Tensor &tensor, Use use);
  /// The caller's tensors, which `expectApart` compares.
  const Tensor &read(Name name, const Tensor &tensor) { return add(name, tensor, Use::Read); }
  const Tensor &write(Name name, const Tensor &tensor) { return add(name, tensor, Use::Written); }
  /// A tensor of the runtime's own, or a second name for one of the caller's.
  const Tensor &pass(Name name, const Tensor &tensor) { return add(name, tensor, Use::Unchecked); }
  void pass(Name name, int64_t number);
  void pass(Name name, double number);

  /// Null if there is none.
  const Operand *find(Name name) const;
  const Tensor &operator[](Name name) const { return find(name)->tensor; }

  /// Refuses a written tensor that shares memory with any other, unless `mayShare` allows the pair.
  void expectApart(
      const std::function<bool(const Tensor &written, const Tensor &other)> &mayShare = {}) const;

  std::span<const kiln_capture> captures; ///< The fields of the mods.

private:
  static constexpr size_t kCapacity = 96;

  Operand &next(Name name);

  const Operands *outer;
  size_t count = 0;
  std::array<Name, kCapacity> names;
  std::array<Operand, kCapacity> operands;
};

} // namespace kiln::attention
