// Each consumer of a tile becomes a loop nest over rows and vectors, and evaluates there whatever
// cpu-place-tiles has left fused with it. Lanes past the end of a row compute what nobody reads.

#include <limits>

#include "compiler/Support/Walks.h"
#include "compiler/Targets/CPU/Loops.h"
#include "compiler/Targets/CPU/Matrices.h"
#include "compiler/Targets/CPU/Passes.h"
#include "compiler/Targets/CPU/ViewAccess.h"

using namespace mlir;

namespace kiln::cpu {

#define GEN_PASS_DEF_VECTORIZE
#include "compiler/Targets/CPU/Passes.h.inc"

namespace {

Buffer bufferOf(Value tile, int lanes) {
  return {tile.getDefiningOp<ReadOp>().getBuffer(), tile::typeOf(tile), lanes};
}

constexpr int kLineBytes = 64;

int64_t linesOf(PrefetchOp prefetch) {
  auto type = cast<RankedTensorType>(prefetch.getTile());
  int64_t rowBytes = widthOf(type) * bytesInMemory(type.getElementType());
  return heightOf(type) * llvm::divideCeilSigned(rowBytes, kLineBytes);
}

/// Evaluates tiles at one place: the vector that starts at (`row`, `column`) or, beneath a
/// broadcast along the row, that one element in every lane.
class Evaluator {
public:
  Evaluator(Term row, Term column, int lanes, bool repeats = false)
      : b(row.builder()), row(row), column(column), lanes(lanes), repeats(repeats) {}

  Term operator()(Value tile) {
    if (!known.contains(tile)) {
      Value result = evaluate(tile.getDefiningOp(), vectorOf(tile));
      known[tile] = result;
    }
    return {b, known[tile]};
  }

  /// Leaves out the bounds of the loads that are fused here, if they are known to be kept.
  Evaluator &within(bool areBoundsKept) {
    isWithin = areBoundsKept;
    return *this;
  }

  /// Where this vector of a load or a store lies in memory.
  ViewAccess locate(const tile::Access &access, Type accessed) {
    Values picked;
    for (Value pick : access.picks)
      picked.push_back(access.axes.empty() ? Value((*this)(pick)) : elementOfRow(pick));
    return {access, accessed, picked, row, column, lanes};
  }

private:
  VectorType vectorOf(Value tile) const {
    return VectorType::get(lanes, getElementTypeOrSelf(tile));
  }

  Value elementOfRow(Value vector) const {
    Term repeated = Evaluator(position(b, 0), row, lanes, /*repeats=*/true)(vector);
    return vector::ExtractOp::create(b, repeated, 0);
  }

  Value pairUp(Value halves, uint32_t axis, VectorType words) const {
    auto bitsAt = [&](Term down, Term across) {
      return Evaluator(down, across, lanes).within(isWithin)(halves).bitcast();
    };
    Term first = axis == 0 ? bitsAt(row * 2, column) : bitsAt(row, column * 2);
    Term second = axis == 0 ? bitsAt(row * 2 + 1, column) : bitsAt(row, column * 2 + lanes);
    SmallVector<int64_t> picks;
    for (int half : llvm::seq(2 * lanes))
      picks.push_back(axis == 0 ? half / 2 + half % 2 * lanes : half);
    return vector::BitCastOp::create(b, words, vector::ShuffleOp::create(b, first, second, picks));
  }

  Value evaluate(Operation *op, VectorType type) {
    return TypeSwitch<Operation *, Value>(op)
        .Case([&](ReadOp read) {
          Buffer buffer = bufferOf(read, lanes);
          return repeats ? constant(b, type, buffer.loadScalar(row, column))
                         : buffer.loadVector(row, column);
        })
        .Case([&](tile::LoadOp load) {
          return locate(tile::Access::of(load), load.getType()).load(isWithin);
        })
        .Case([&](arith::ConstantOp splat) {
          return arith::ConstantOp::create(
              b, cast<SplatElementsAttr>(splat.getValue()).resizeSplat(type));
        })
        .Case([&](tile::SplatOp splat) { return constant(b, type, splat.getSource()); })
        .Case([&](tile::ArangeOp) {
          Term first = column.to<arith::TruncIOp>(b.getI32Type());
          return repeats ? constant(b, type, first) : countFrom(first, lanes);
        })
        .Case([&](tile::ExpandOp expand) {
          if (expand.getAxis() == 0)
            return Evaluator(position(b, 0), column, lanes, repeats)(expand.getSource());
          return Evaluator(position(b, 0), row, lanes, /*repeats=*/true)(expand.getSource());
        })
        .Case([&](tile::BroadcastOp broadcast) {
          RankedTensorType source = broadcast.getSource().getType();
          bool isRow = heightOf(source) == 1, isColumn = widthOf(source) == 1;
          return Evaluator(isRow ? position(b, 0) : row, isColumn ? position(b, 0) : column, lanes,
                           repeats || isColumn)(broadcast.getSource());
        })
        .Case([&](PairsOp pairs) { return pairUp(pairs.getSource(), pairs.getAxis(), type); })
        .Default([&](Operation *elementwise) {
          IRMapping vectors;
          for (Value operand : llvm::make_filter_range(elementwise->getOperands(), tile::isTile))
            vectors.map(operand, Value((*this)(operand)));
          Value result = b.clone(*elementwise, vectors)->getResult(0);
          result.setType(type);
          return result;
        });
  }

  ImplicitLocOpBuilder &b;
  Term row, column;
  int lanes;
  bool repeats, isWithin = false;
  DenseMap<Value, Value> known;
};

class Vectorizer {
public:
  explicit Vectorizer(func::FuncOp function)
      : b(function.getLoc(), function), processor(Processor::of(function)), lanes(processor.lanes) {
  }

  /// Prefetches that come all at once stall as loads would. So where a short dot follows, they go
  /// between its steps.
  void weaveIntoDot(PrefetchOp prefetch) {
    constexpr int kMostStepsForALine = 4, kMostLinesForAStep = 8;
    for (auto dot : prefetch->getBlock()->getOps<DotOp>()) {
      int64_t steps = stepsOf(dot, processor), lines = linesOf(prefetch);
      if (prefetch->isBeforeInBlock(dot) && steps <= kMostStepsForALine * lines &&
          lines <= kMostLinesForAStep * steps && woven.try_emplace(dot, prefetch).second)
        return prefetch->moveAfter(*dot->user_begin());
    }
  }

  /// Replaces `op` if it takes tiles or views and gives no tile.
  void lowerIfConsumer(Operation *op) {
    if (llvm::any_of(op->getResults(), tile::isTile))
      return;
    TypeSwitch<Operation *>(op)
        .Case<WriteOp, tile::StoreOp, tile::AnyRowOp, tile::TotalOp, tile::LoadOp, tile::ArriveOp,
              tile::AddInOrderOp, PrefetchOp>([&](auto consumer) {
          b.setInsertionPoint(op);
          b.setLoc(op->getLoc());
          lower(consumer);
          op->erase();
        });
  }

private:
  void lower(WriteOp write) {
    Value tile = write.getTile();
    Buffer result(write.getBuffer(), tile::typeOf(tile), lanes);
    if (auto dot = tile.getDefiningOp<DotOp>()) {
      multiply(dot, result, rowsOf(write, tile));
    } else if (auto transpose = tile.getDefiningOp<tile::TransposeOp>()) {
      emitTranspose(b, lanes, bufferOf(transpose.getSource(), lanes), result);
    } else if (auto window = tile.getDefiningOp<tile::WindowOp>()) {
      emitWindow(b, bufferOf(window.getSource(), lanes), window.getOrigin(), result);
    } else if (auto reduce = tile.getDefiningOp<tile::ReduceOp>()) {
      if (reduce.getAxis() == 0)
        reduceColumns(reduce.getCombiner(), reduce.getSource(), result);
      else
        reduceRows(reduce.getCombiner(), reduce.getSource(), result,
                   rowsOf(write, reduce.getSource()));
    } else {
      evaluateInto(result, tile, rowsOf(write, tile));
    }
  }

  Span rowsOf(Value tile) { return {position(b, 0), position(b, heightOf(tile::typeOf(tile)))}; }

  /// Those of `tile` that `write` needs.
  Span rowsOf(WriteOp write, Value tile) {
    if (write.getRows().empty() || tile::typeOf(tile).getRank() == 1)
      return rowsOf(tile);
    auto widened = [&](Value row) { return Term(b, row).to<arith::ExtSIOp>(b.getI64Type()); };
    return {widened(write.getRows().front()), widened(write.getRows().back())};
  }

  /// Most matrices lie wholly within their view. Testing that once saves a branch for each vector.
  void evaluateInto(const Buffer &result, Value tile, Span rows) {
    auto fill = [&](bool isWithin) {
      forEachVector(
          tile, rows,
          [&](Term values, Term row, Term column) { result.store(values, row, column); }, isWithin);
      return Value();
    };
    Operation *op = tile.getDefiningOp();
    auto load = dyn_cast_if_present<tile::LoadOp>(
        isa<arith::ExtFOp, PairsOp>(op) ? op->getOperand(0).getDefiningOp() : op);
    if (load && !load.getAxes().empty() && tile::typeOf(load).getRank() == 2)
      branch(liesWithin(load), std::bind_front(fill, true), std::bind_front(fill, false));
    else
      fill(false);
  }

  Term liesWithin(tile::LoadOp load) {
    RankedTensorType type = tile::typeOf(load);
    auto andRow = [&](Term row, ValueRange before) -> Values {
      Term isWithin(b, before.front());
      for (int64_t column : {int64_t{0}, (widthOf(type) - 1) / lanes * lanes})
        isWithin = isWithin & Evaluator(row, position(b, column), lanes)
                                  .locate(tile::Access::of(load), type)
                                  .isWhole();
      return {isWithin};
    };
    return {b, accumulate(b, heightOf(type), 1, Value(constant(b, b.getI1Type(), 1)), andRow)[0]};
  }

  void lower(tile::StoreOp store) {
    Value value = store.getValue();
    auto put = [&](Term values, Term row, Term column) {
      auto type = cast<VectorType>(Value(values).getType());
      ViewAccess access = Evaluator(row, column, static_cast<int>(type.getNumElements()))
                              .locate(tile::Access::of(store), value.getType());
      if (std::optional<tile::Combiner> combiner = store.getCombiner())
        access.combineAtomically(*combiner, values);
      else
        access.store(values);
    };
    if (tile::isTile(value))
      forEachVector(value, rowsOf(value), put);
    else
      put(constant(b, VectorType::get(1, value.getType()), value), position(b, 0), position(b, 0));
  }

  void lower(PrefetchOp prefetch) {
    if (!llvm::is_contained(llvm::make_second_range(woven), prefetch))
      forEach(b, linesOf(prefetch), 1, [&](Term line) { prefetchLine(prefetch, line); });
  }

  void prefetchLine(PrefetchOp prefetch, Term line) {
    auto type = cast<RankedTensorType>(prefetch.getTile());
    int64_t across = linesOf(prefetch) / heightOf(type);
    Term row = line / across;
    Evaluator(row, position(b, 0), 1)
        .locate(tile::Access::of(prefetch), type)
        .prefetch((line - row * across) * kLineBytes);
  }

  void multiply(DotOp dot, const Buffer &result, Span rows) {
    auto addend = dot.getAcc() ? std::optional(bufferOf(dot.getAcc(), lanes)) : std::nullopt;
    PrefetchOp prefetch = woven.lookup(dot);
    auto weave = [&](Term step) {
      int64_t lines = linesOf(prefetch),
              share = llvm::divideCeilSigned(lines, stepsOf(dot, processor));
      for (int64_t line : llvm::seq(share))
        prefetchLine(prefetch, (step * share + line).apply<arith::MinSIOp>(lines - 1));
    };
    auto beside = prefetch ? function_ref<void(Term)>(weave) : nullptr;
    Buffer lhs = bufferOf(dot.getLhs(), lanes), rhs = bufferOf(dot.getRhs(), lanes);
    if (dot.getTransposed())
      emitDotByRows(b, processor, lhs, rhs, addend, result, beside);
    else
      emitDot(b, processor, lhs, rhs, addend, result, rows, beside);
  }

  void lower(tile::LoadOp scalar) {
    Evaluator oneLane(position(b, 0), position(b, 0), 1);
    Term loaded = oneLane.locate(tile::Access::of(scalar), scalar.getType()).load();
    scalar.replaceAllUsesWith(vector::ExtractOp::create(b, loaded, 0).getResult());
  }

  void lower(tile::ArriveOp arrive) {
    Evaluator oneLane(position(b, 0), position(b, 0), 1);
    arrive.replaceAllUsesWith(
        oneLane.locate(tile::Access::of(arrive), b.getI64Type()).arrive(arrive.getCount()));
  }

  void lower(tile::AddInOrderOp add) {
    auto put = [&](Term values, Term row, Term column) {
      ViewAccess access =
          Evaluator(row, column, lanes).locate(tile::Access::of(add), add.getValue().getType());
      Value sums = branch(
          Term(b, add.getPlace()) == 0, [&]() -> Value { return values; },
          [&]() -> Value { return access.load() + values; });
      access.store({b, sums});
    };
    Evaluator oneLane(position(b, 0), position(b, 0), 1);
    oneLane.locate(tile::Access::ofCounter(add), b.getI64Type())
        .inOrder(add->getParentOfType<func::FuncOp>(), add.getPlace(),
                 [&] { forEachVector(add.getValue(), rowsOf(add.getValue()), put); });
  }

  void lower(tile::TotalOp total) {
    total.replaceAllUsesWith(reduceRow(total.getCombiner(), total.getSource(), position(b, 0)));
  }

  void lower(tile::AnyRowOp any) {
    // As a signed number, true is -1.
    any.replaceAllUsesWith(reduceRow(tile::Combiner::Min, any.getRows(), position(b, 0)));
  }

  void forEachVector(Value tile, Span rows,
                     function_ref<void(Term values, Term row, Term column)> body,
                     bool isWithin = false) {
    forEach(rows, [&](Term row) {
      forEach(b, widthOf(tile::typeOf(tile)), lanes, [&](Term column) {
        body(Evaluator(row, column, lanes).within(isWithin)(tile), row, column);
      });
    });
  }

  /// The vector that `combiner` passes over.
  Term identity(tile::Combiner combiner, Value tile) {
    auto type = VectorType::get(lanes, getElementTypeOrSelf(tile));
    if (combiner == tile::Combiner::Sum)
      return constant(b, type, 0);
    if (isa<FloatType>(type.getElementType()))
      return constant(b, type, std::numeric_limits<double>::quiet_NaN());
    int64_t lowest = llvm::minIntN(type.getElementTypeBitWidth());
    return constant(b, type, combiner == tile::Combiner::Max ? lowest : ~lowest);
  }

  /// Combines the vectors that `at` gives for 0, `step`, ... below `end`, lane by lane.
  Value combineVectors(tile::Combiner combiner, Value initial, int64_t end, int64_t step,
                       function_ref<Value(Term)> at) {
    return accumulate(b, end, step, initial, [&](Term index, ValueRange partial) -> Values {
      return {tile::combine(b, b.getLoc(), combiner, partial[0], at(index))};
    })[0];
  }

  /// A tree of shuffles. LLVM's own reduction would take a maximum one lane after another.
  Value combineLanes(tile::Combiner combiner, Value vector) {
    for (int distance = lanes / 2; distance > 0; distance /= 2) {
      SmallVector<int64_t> partners;
      for (int lane : llvm::seq(lanes))
        partners.push_back(lane ^ distance);
      Value exchanged = vector::ShuffleOp::create(b, vector, vector, partners);
      vector = tile::combine(b, b.getLoc(), combiner, vector, exchanged);
    }
    return vector::ExtractOp::create(b, vector, 0);
  }

  Value reduceRow(tile::Combiner combiner, Value tile, Term row) {
    int64_t width = widthOf(tile::typeOf(tile));
    Term neutral = identity(combiner, tile);
    Value partial = combineVectors(combiner, neutral, width, lanes, [&](Term column) {
      Term values = Evaluator(row, column, lanes)(tile);
      if (width % lanes == 0)
        return values;
      Term columns = countFrom(column.to<arith::TruncIOp>(b.getI32Type()), lanes);
      return neutral.unless(columns < width, values);
    });
    return combineLanes(combiner, partial);
  }

  void reduceRows(tile::Combiner combiner, Value tile, const Buffer &result, Span rows) {
    forEach(rows, [&](Term row) {
      result.store({b, reduceRow(combiner, tile, row)}, position(b, 0), row);
    });
  }

  void reduceColumns(tile::Combiner combiner, Value tile, const Buffer &result) {
    forEach(b, result.width(), lanes, [&](Term column) {
      Value combined =
          combineVectors(combiner, identity(combiner, tile), heightOf(tile::typeOf(tile)), 1,
                         [&](Term row) { return Evaluator(row, column, lanes)(tile); });
      result.store({b, combined}, position(b, 0), column);
    });
  }

  ImplicitLocOpBuilder b;
  Processor processor;
  int lanes;
  DenseMap<Operation *, PrefetchOp> woven; ///< By its dot.
};

struct Vectorize : impl::VectorizeBase<Vectorize> {
  void runOnOperation() override {
    Vectorizer vectorizer(getOperation());
    for (auto prefetch : collect<PrefetchOp>(getOperation()))
      vectorizer.weaveIntoDot(prefetch);
    getOperation().walk([&](Operation *op) { vectorizer.lowerIfConsumer(op); });
    eraseDeadOps(getOperation());
  }
};

} // namespace
} // namespace kiln::cpu
