#include "compiler/Schedule.h"

#include "compiler/Dialect/Pipe/Pipe.h"
#include "compiler/Support/Walks.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;
using nlohmann::json;

namespace kiln {
namespace {

constexpr int kMaxWarpgroups = 4;
constexpr int kMaxRingDepth = 8;
constexpr int kMaxResidents = 8;
constexpr int kMaxCount = 256;
constexpr int kFewestPromoted = 32;

bool isIntegerIn(const json &value, int low, int high) {
  return value.is_number_integer() && value >= low && value <= high;
}

bool isStage(const json &stage) { return isIntegerIn(stage, 0, 1); }

/// False, with nothing done, unless there is one stage for each dot.
bool tryToStage(MutableArrayRef<tile::DotOp> dots, const json &stages) {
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

  LogicalResult setRegisters(StringRef key, const json &count, StringRef name, int most) {
    if (!isIntegerIn(count, pipe::kFewestRegisters, most) || count.get<int>() % 8 != 0)
      return refuse(key) << "must be a multiple of 8 from " << pipe::kFewestRegisters << " to "
                         << most << ", not " << count.dump();
    setOnKernels(name, b.getI32IntegerAttr(count));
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

  LogicalResult setStagesByName(const json &stages) {
    llvm::MapVector<StringRef, SmallVector<tile::DotOp>> named;
    for (tile::DotOp dot : collect<tile::DotOp>(module))
      if (auto name = dot->getAttrOfType<StringAttr>(tile::kNameAttr))
        named[name].push_back(dot);
    for (const auto &[name, stage] : stages.items()) {
      if (!named.contains(name))
        return refuse("dot_stages")
               << "names \"" << name << "\", which is not a dot; the dots are "
               << (named.empty() ? "unnamed" : llvm::join(llvm::make_first_range(named), ", "));
      if (!isStage(stage))
        return refuse("dot_stages") << "must give each dot 0 or 1, not " << stages.dump();
      for (tile::DotOp dot : named[name])
        dot.setStage(stage);
    }
    return success();
  }

private:
  ModuleOp module;
  SmallVector<func::FuncOp> kernels;
  Builder b;
};

struct Key {
  StringRef name;
  std::function<LogicalResult(Scheduler &, const json &)> apply;
};

Key flag(StringRef key, StringRef mark) {
  return {key, [=](Scheduler &s, const json &value) { return s.setFlag(key, value, mark); }};
}

Key count(StringRef key, StringRef mark, int low, int high) {
  return {key,
          [=](Scheduler &s, const json &value) { return s.setCount(key, value, mark, low, high); }};
}

Key registers(StringRef key, StringRef mark, int most) {
  return {key,
          [=](Scheduler &s, const json &value) { return s.setRegisters(key, value, mark, most); }};
}

Key views(StringRef key, StringRef mark) {
  return {key, [=](Scheduler &s, const json &value) { return s.markViews(key, value, mark); }};
}

ArrayRef<Key> keys() {
  static const std::vector<Key> all = {
      count("warpgroups", pipe::kWarpgroupsAttr, 1, kMaxWarpgroups),
      flag("split_columns", pipe::kSplitColumnsAttr),
      count("late_warpgroups", pipe::kLateWarpgroupsAttr, 1, kMaxWarpgroups - 1),
      registers("late_registers", pipe::kLateRegistersAttr, 232),
      registers("producer_registers", pipe::kProducerRegistersAttr, 64),
      {"rings", &Scheduler::setRings},
      views("in_registers", pipe::kInRegistersAttr),
      views("read_once", pipe::kReadOnceAttr),
      {"dot_stages", &Scheduler::setStages},
      flag("turns", pipe::kTurnsAttr),
      count("head_start", pipe::kHeadStartAttr, 0, kMaxCount),
      count("promoted_columns", pipe::kPromotedColumnsAttr, kFewestPromoted, kMaxCount),
      flag("strided_tickets", pipe::kStridedTicketsAttr),
      count("ticket_lead", pipe::kTicketLeadAttr, 0, kMaxCount),
      count("residents", pipe::kResidentsAttr, 1, kMaxResidents),
      count("slice_depth", pipe::kSliceDepthAttr, 1, kMaxCount),
  };
  return all;
}

} // namespace

SmallVector<StringRef> scheduleKeys() {
  return llvm::map_to_vector(keys(), std::mem_fn(&Key::name));
}

LogicalResult applySchedule(ModuleOp module, const json &schedule) {
  if (!schedule.is_object())
    return emitError(module.getLoc(), "a schedule is a JSON object, not ") << schedule.dump();
  Scheduler scheduler(module);
  for (const auto &[name, value] : schedule.items()) {
    const Key *key = llvm::find_if(keys(), [&](const Key &each) { return each.name == name; });
    if (key == keys().end())
      return scheduler.refuse(name) << "is not one of " << llvm::join(scheduleKeys(), ", ");
    if (failed(key->apply(scheduler, value)))
      return failure();
  }
  return success();
}

LogicalResult stageWrittenDots(ModuleOp module, json &schedule) {
  auto dots = collect<tile::DotOp>(module);
  const json stages = schedule.contains("dot_stages") ? schedule["dot_stages"] : json();
  if (stages.is_object() && failed(Scheduler(module).setStagesByName(stages)))
    return failure();
  if (stages.is_object() || tryToStage(dots, stages))
    schedule.erase("dot_stages");
  for (tile::DotOp dot : dots)
    dot->removeDiscardableAttr(tile::kNameAttr);
  return success();
}

} // namespace kiln
