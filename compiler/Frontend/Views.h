// Indexing a view, and finding the elements that a load or a store of it touches.
#pragma once

#include "compiler/Frontend/Emitter.h"

namespace kiln::frontend {

/// Whether `index` is a bare `:`.
bool isWholeAxis(const Object &index);

/// `view[indices]`, with a scalar, a tile or a slice for each free axis.
View indexView(Emitter &e, View view, llvm::ArrayRef<Object> indices);

/// `view.shape`: that of its picks, then the lengths of its free axes.
Tuple shapeOf(Emitter &e, const View &view);

/// Owns the parts of a `tile::Access`.
class Place {
public:
  /// Of the tile that starts at `position`, which has an index for each free axis.
  Place(Emitter &e, const View &view, llvm::ArrayRef<Object> position);

  tile::Access access() const { return {root, indices, axes, bounds, picks, pickedAxes}; }

private:
  mlir::Value root;
  llvm::SmallVector<mlir::Value> indices, bounds, picks;
  llvm::SmallVector<int32_t> axes, pickedAxes;
};

} // namespace kiln::frontend
