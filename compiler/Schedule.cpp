#include "compiler/Schedule.h"

#include "compiler/Dialect/Pipe/Pipe.h"
#include "compiler/Support/Walks.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;
using nlohmann::json;

namespace kiln {
namespace {

constexpr int kMaxWarpgroups = 4;
constexpr int kMaxRingDepth = 8;
constexpr int kMaxCount = 256;

bool isIntegerIn(const json &value, int low, int high) {
  return value.is_number_integer() && value >= low && value <= high;
}

/// False, with nothing done, unless there is one stage for each dot.
bool tryToStage(MutableArrayRef<tile::DotOp> dots, const json &stages) {
  auto isStage = [](const json &stage) { return isIntegerIn(stage, 0, 1); };
  if (!stages.is_array() || stages.size() != dots.size() || !llvm::all_of(stages, isStage))
    return false;
  for (auto [index, dot] : llvm::enumerate(dots))
    dot.setStage(stages[index]);
  return true;
}

class Scheduler {
public:
  explicit Scheduler(ModuleOp module)
      : module(module), kernels(collect<func::FuncOp>(module)), b(module) {}

  LogicalResult apply(const std::string &key, const json &value) {
    if (key == "warpgroups")
      return setCount(key, value, pipe::kWarpgroupsAttr, 1, kMaxWarpgroups);
    if (key == "split_columns")
      return setFlag(key, value, pipe::kSplitColumnsAttr);
    if (key == "producer_registers")
      return setProducerRegisters(value);
    if (key == "rings")
      return setRings(value);
    if (key == "in_registers")
      return markViews(key, value, pipe::kInRegistersAttr);
    if (key == "read_once")
      return markViews(key, value, pipe::kReadOnceAttr);
    if (key == "dot_stages")
      return setStages(value);
    if (key == "turns")
      return setFlag(key, value, pipe::kTurnsAttr);
    if (key == "strided_tickets")
      return setFlag(key, value, pipe::kStridedTicketsAttr);
    if (key == "ticket_lead")
      return setCount(key, value, pipe::kTicketLeadAttr, 0, kMaxCount);
    if (key == "head_start")
      return setCount(key, value, pipe::kHeadStartAttr, 0, kMaxCount);
    if (key == "slice_depth")
      return setCount(key, value, pipe::kSliceDepthAttr, 1, kMaxCount);
    return refuse(key)
           << "is not one of warpgroups, split_columns, producer_registers, rings, "
              "in_registers, read_once, dot_stages, turns, head_start, strided_tickets, "
              "ticket_lead and slice_depth";
  }

private:
  InFlightDiagnostic refuse(StringRef key) {
    return emitError(kernels.front().getLoc(), "the schedule's \"") << key << "\" ";
  }

  void setOnKernels(StringRef name, Attribute value) {
    for (func::FuncOp kernel : kernels)
      kernel->setAttr(name, value);
  }

  LogicalResult setOnView(StringRef key, const std::string &view, StringRef name, Attribute value) {
    bool found = false;
    for (func::FuncOp kernel : kernels)
      for (auto [index, type] : llvm::enumerate(kernel.getArgumentTypes()))
        if (isa<tile::ViewType>(type) &&
            kernel.getArgAttr(index, tile::kNameAttr) == b.getStringAttr(view)) {
          kernel.setArgAttr(index, name, value);
          found = true;
        }
    if (!found)
      return refuse(key) << "names \"" << view << "\", which is not a view of any kernel";
    return success();
  }

  LogicalResult setFlag(StringRef key, const json &value, StringRef name) {
    if (!value.is_boolean())
      return refuse(key) << "must be true or false, not " << value.dump();
    if (value.get<bool>())
      setOnKernels(name, b.getUnitAttr());
    return success();
  }

  LogicalResult setCount(StringRef key, const json &count, StringRef name, int low, int high) {
    if (!isIntegerIn(count, low, high))
      return refuse(key) << "must be " << low << " to " << high << ", not " << count.dump();
    setOnKernels(name, b.getI32IntegerAttr(count));
    return success();
  }

  LogicalResult setProducerRegisters(const json &count) {
    if (!isIntegerIn(count, 24, 64) || count.get<int>() % 8 != 0)
      return refuse("producer_registers")
             << "must be a multiple of 8 from 24 to 64, not " << count.dump();
    setOnKernels(pipe::kProducerRegistersAttr, b.getI32IntegerAttr(count));
    return success();
  }

  LogicalResult setRings(const json &depths) {
    auto isDepth = [](const json &depth) { return isIntegerIn(depth, 1, kMaxRingDepth); };
    if (!depths.is_object() || !llvm::all_of(depths, isDepth))
      return refuse("rings") << "must give views a depth of 1 to " << kMaxRingDepth << ", not "
                             << depths.dump();
    for (const auto &[name, depth] : depths.items())
      if (failed(setOnView("rings", name, pipe::kDepthAttr, b.getI32IntegerAttr(depth))))
        return failure();
    return success();
  }

  LogicalResult markViews(StringRef key, const json &views, StringRef mark) {
    if (!views.is_array() || !llvm::all_of(views, std::mem_fn(&json::is_string)))
      return refuse(key) << "must list names of views, not " << views.dump();
    for (const json &name : views)
      if (failed(setOnView(key, name, mark, b.getUnitAttr())))
        return failure();
    return success();
  }

  LogicalResult setStages(const json &stages) {
    auto dots = collect<tile::DotOp>(module);
    if (!tryToStage(dots, stages))
      return refuse("dot_stages") << "must list 0 or 1 for each of the " << dots.size()
                                  << " dots, not " << stages.dump();
    return success();
  }

  ModuleOp module;
  SmallVector<func::FuncOp> kernels;
  Builder b;
};

} // namespace

LogicalResult applySchedule(ModuleOp module, const json &schedule) {
  if (!schedule.is_object())
    return emitError(module.getLoc(), "a schedule is a JSON object, not ") << schedule.dump();
  Scheduler scheduler(module);
  for (const auto &[key, value] : schedule.items())
    if (failed(scheduler.apply(key, value)))
      return failure();
  return success();
}

json stageWrittenDots(ModuleOp module, json schedule) {
  auto dots = collect<tile::DotOp>(module);
  if (schedule.contains("dot_stages") && tryToStage(dots, schedule["dot_stages"]))
    schedule.erase("dot_stages");
  return schedule;
}

} // namespace kiln
