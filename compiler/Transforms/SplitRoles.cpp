#include "compiler/Support/Int.h"
#include "compiler/Transforms/Derivations.h"
#include "compiler/Transforms/Passes.h"
#include "compiler/Transforms/Tickets.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace kiln::pipe;

namespace kiln {

#define GEN_PASS_DEF_SPLITROLES
#include "compiler/Transforms/Passes.h.inc"

namespace {

/// The producers' warpgroup has these warps for loaders, relays and a pourer, and one for the
/// dispatcher.
constexpr size_t kSpareWarps = 3;

/// A ticket that is drawn sooner may wait while another block stands idle. One that is drawn later
/// may not be loaded in time.
constexpr int kTicketLead = 4;

/// Workers have uniform registers to spare for a message of so many scalars.
constexpr size_t kShortMessage = 12;

Value stagingOf(FetchOp fetch) { return fetch.getRing().getDefiningOp<RingOp>().getStaging(); }

void fill(ImplicitLocOpBuilder &b, FetchOp fetch) {
  Value ring = stagingOf(fetch) ? stagingOf(fetch) : fetch.getRing();
  tile::Access::of(fetch).create<FillOp>(b, ring, fetch.getBulk());
}

/// Whether one role can run `root` for all: it touches no tile and writes nothing.
bool isScalarWork(Operation *root) {
  auto isPlain = [](Type type) { return type.isIntOrFloat() || isa<tile::ViewType>(type); };
  auto check = [&](Operation *op) {
    bool scalar = !isa<PipeDialect>(op->getDialect()) && !isa<tile::StoreOp>(op) &&
                  llvm::all_of(op->getOperandTypes(), isPlain) &&
                  llvm::all_of(op->getResultTypes(), isPlain);
    return scalar ? WalkResult::advance() : WalkResult::interrupt();
  };
  return !root->walk(check).wasInterrupted();
}

/// Strips a copy of the kernel down to its scalars and control flow, with what `serve` emits in
/// place of the ops that `serves` accepts. Carried tiles are left unused, for canonicalization to
/// drop.
template <typename Op>
void keepOnly(RoleOp role, auto serves, auto serve) {
  for (auto start : collect<OwnStartOp>(role))
    start.replaceAllUsesWith(start.getCommon());
  Derivation picking;
  for (auto served : collect<Op>(role))
    if (serves(served))
      picking.set_union(derivationOf(served.getPicks()).value_or(Derivation()));

  auto forget = [&](ValueRange values, bool scalarsToo) {
    auto b = ImplicitLocOpBuilder::atBlockBegin(role.getLoc(), role.getBody());
    for (Value value : values)
      if (scalarsToo || !value.getType().isIntOrFloat())
        value.replaceAllUsesWith(ub::PoisonOp::create(b, value.getType()));
  };
  for (Operation *op : collect<Operation *>(role)) {
    if (isa<scf::SCFDialect>(op->getDialect())) {
      forget(op->getResults(), /*scalarsToo=*/false);
      if (auto loop = dyn_cast<scf::ForOp>(op))
        forget(loop.getRegionIterArgs(), /*scalarsToo=*/false);
      continue;
    }
    if (isa<RoleOp, tile::TicketsOp>(op) || isScalarWork(op) || picking.contains(op))
      continue;
    if (auto served = dyn_cast<Op>(op); served && serves(served)) {
      ImplicitLocOpBuilder here(op->getLoc(), op);
      serve(here, served);
    }
    forget(op->getResults(), /*scalarsToo=*/true);
    op->erase();
  }
}

class Splitter {
public:
  Splitter(func::FuncOp kernel, tile::TicketsOp tickets)
      : kernel(kernel), tickets(tickets), b(tickets.getLoc(), kernel.getContext()) {}

  void run() {
    for (auto skip : collect<tile::SkipTicketUnlessOp>(tickets)) {
      needs.push_back(skip.getNeeded());
      skip.erase();
    }
    findMessage();
    for (Operation &op : kernel.front().without_terminator())
      if (!isa<RingOp>(op))
        program.push_back(&op);
    int relays = llvm::any_of(collect<FetchOp>(kernel), stagingOf) ? kRelayParts : 0;
    const bool pours = holds<PourOp>(kernel);
    size_t loaders = chooseLoaders(kSpareWarps - relays - (pours ? 1 : 0));

    b.setInsertionPoint(kernel.front().getTerminator());
    mailbox = MailboxOp::create(b, b.getType<MailboxType>(), 1 + message.size(), nullptr);
    if (loaders > 0)
      nearlyDone = MailboxOp::create(b, b.getType<MailboxType>(), 0, nullptr);
    addRole("dispatcher", /*workers=*/false, [&](RoleOp role, IRMapping &map) {
      keepOnly<FetchOp>(
          role, [&](FetchOp fetch) { return !loaderOf.contains(fetch.getRing()); }, fill);
      dispatch(map);
    });
    for (size_t loader = 0; loader < loaders; ++loader)
      addRole("loader", /*workers=*/false, [&](RoleOp role, IRMapping &map) {
        auto isOwn = [&](FetchOp fetch) {
          return loaderOf.lookup_or(fetch.getRing(), kSpareWarps) == loader;
        };
        keepOnly<FetchOp>(role, isOwn, fill);
        if (loader == 0)
          askForMore(cast<tile::TicketsOp>(map.lookup(tickets.getOperation())));
        follow(map);
      });
    for (int part = 0; part < relays; ++part)
      addRole("relay", /*workers=*/false, [&](RoleOp role, IRMapping &map) {
        keepOnly<FetchOp>(
            role, [](FetchOp fetch) { return stagingOf(fetch) != nullptr; },
            [&](ImplicitLocOpBuilder &here, FetchOp fetch) {
              RelayOp::create(here, fetch.getRing(), part);
            });
        follow(map);
      });
    if (pours)
      addRole("pourer", /*workers=*/false, [&](RoleOp role, IRMapping &map) {
        keepOnly<PourOp>(
            role, [](PourOp) { return true; },
            [](ImplicitLocOpBuilder &here, PourOp pour) { here.clone(*pour); });
        follow(map);
      });
    addRole("workers", /*workers=*/true, [&](RoleOp role, IRMapping &map) {
      for (auto pour : collect<PourOp>(role))
        pour.erase();
      for (auto start : collect<OwnStartOp>(role))
        start.replaceAllUsesWith(start.getOwn());
      for (auto fetch : collect<FetchOp>(role)) {
        ImplicitLocOpBuilder here(fetch.getLoc(), fetch);
        fetch.replaceAllUsesWith(
            AcquireOp::create(here, fetch.getType(), fetch.getRing()).getResult());
        fetch.erase();
      }
      recallAfterLoops(follow(map));
    });

    for (Operation *op : llvm::reverse(program))
      op->erase();
  }

private:
  /// Gives a loader to each ring that is filled within control flow, and returns how many there
  /// are. Plain bulk fills share one; any other may keep its warp busy until the data arrive, so
  /// spare loaders take such fills off the dispatcher too.
  size_t chooseLoaders(size_t most) {
    auto isQuick = [](FetchOp fetch) {
      return fetch.getBulk() && fetch.getBounds().empty() && fetch.getPicks().empty();
    };
    if (most == 0)
      return 0;
    size_t turn = 0;
    std::optional<size_t> quick;
    auto fetches = collect<FetchOp>(kernel);
    for (FetchOp fetch : fetches) {
      bool isInner = fetch->getParentOfType<scf::ForOp>() || fetch->getParentOfType<scf::IfOp>();
      if (!isInner || loaderOf.contains(fetch.getRing()))
        continue;
      if (isQuick(fetch) && !quick)
        quick = turn++ % most;
      loaderOf[fetch.getRing()] = isQuick(fetch) ? *quick : turn++ % most;
    }
    for (FetchOp fetch : fetches)
      if (turn < most && !isQuick(fetch) && !loaderOf.contains(fetch.getRing()))
        loaderOf[fetch.getRing()] = turn++;
    return std::min(turn, most);
  }

  /// Finds the scalar work that follows from the ticket alone, and gathers it at the top of the
  /// ticket's body. The message is whatever the rest of the body uses of it.
  void findMessage() {
    Block *body = tickets.getBody();
    Block::iterator rest = body->begin();
    SmallVector<Value> known{tickets.getTicket()};
    for (Operation &op : llvm::make_early_inc_range(*body)) {
      if (!isScalarWork(&op))
        continue;
      SetVector<Value> inputs(llvm::from_range, op.getOperands());
      getUsedValuesDefinedAbove(op.getRegions(), inputs);
      inputs.remove_if([&](Value input) { return input.getParentBlock() != body; });
      if (!llvm::all_of(inputs, [&](Value input) { return llvm::is_contained(known, input); }))
        continue;

      if (op.getIterator() == rest)
        ++rest;
      if (inputs.empty()) {
        op.moveBefore(tickets);
        continue;
      }
      op.moveBefore(body, rest);
      dispatched.insert(&op);
      llvm::append_range(known, op.getResults());
    }
    message = llvm::filter_to_vector(known, [&](Value value) {
      return llvm::any_of(value.getUsers(), [&](Operation *user) {
        return !dispatched.contains(body->findAncestorOpInBlock(*user));
      });
    });
  }

  /// Adds a role that starts as a copy of the whole kernel.
  void addRole(StringRef name, bool workers, function_ref<void(RoleOp, IRMapping &)> specialize) {
    auto role = RoleOp::create(b, name, workers, /*late=*/false);
    OpBuilder::InsertionGuard guard(b);
    b.createBlock(&role.getRegion());
    IRMapping map;
    for (Operation *op : program)
      b.clone(*op, map);
    specialize(role, map);
  }

  /// Turns a role's copy of the ticket loop into one that draws tickets and mails each message,
  /// led by "true". A lone "false" ends the others.
  void dispatch(IRMapping &map) {
    auto copy = cast<tile::TicketsOp>(map.lookup(tickets.getOperation()));
    if (dispatched.empty())
      b.setInsertionPointToStart(copy.getBody());
    else
      b.setInsertionPointAfter(map.lookup(dispatched.back()));
    SmallVector<Value> sent{Int(b, 1, 1)};
    for (Value value : message)
      sent.push_back(map.lookup(value));
    Operation *drain = DrainOp::create(b, mailbox);
    SendOp::create(b, mailbox, sent);

    b.setInsertionPointToEnd(copy.getBody());
    if (nearlyDone)
      ReceiveOp::create(b, TypeRange(), nearlyDone);
    for (Value needed : needs)
      if (needed.getParentBlock() != tickets.getBody() ||
          dispatched.contains(needed.getDefiningOp()))
        guardTheRest(drain, map.lookupOrDefault(needed));

    b.setInsertionPointAfter(drawInALoop(copy));
    DrainOp::create(b, mailbox);
    SendOp::create(b, mailbox, Value(Int(b, 0, 1)));
  }

  /// Has a loader tell the dispatcher when only the lead is left of its last loop, or else when it
  /// is done.
  void askForMore(tile::TicketsOp copy) {
    const int64_t lead = countOf(kernel, kTicketLeadAttr, kTicketLead);
    auto inLoops = llvm::filter_to_vector(collect<FillOp>(copy), [](FillOp fill) {
      return fill->getParentOfType<scf::ForOp>() != nullptr;
    });
    if (lead > 0 && !inLoops.empty()) {
      auto loop = inLoops.back()->getParentOfType<scf::ForOp>();
      b.setInsertionPointToStart(loop.getBody());
      Int isNear(b, 1, 1);
      for (int64_t steps = lead; loop; steps = 1, loop = loop->getParentOfType<scf::ForOp>())
        isNear = isNear & (Int(b, loop.getUpperBound()) - loop.getInductionVar() <=
                           Int(b, loop.getStep()) * steps);
      b.setInsertionPointToStart(scf::IfOp::create(b, isNear).thenBlock());
      ReplyOp::create(b, nearlyDone, mailbox);
    }
    b.setInsertionPointToEnd(copy.getBody());
    ReplyOp::create(b, nearlyDone, mailbox);
  }

  SmallVector<Type> mailedTypes() {
    SmallVector<Type> types{b.getI1Type()};
    llvm::append_range(types, ValueRange(message).getTypes());
    return types;
  }

  /// Turns a role's copy of the ticket loop into one that runs once for each message.
  scf::WhileOp follow(IRMapping &map) {
    auto copy = cast<tile::TicketsOp>(map.lookup(tickets.getOperation()));
    SmallVector<Type> types = mailedTypes();
    b.setInsertionPoint(copy);
    auto loop = scf::WhileOp::create(
        b, ArrayRef(types).drop_front(), ValueRange(),
        [&](OpBuilder &, Location, ValueRange) {
          ValueRange received = ReceiveOp::create(b, types, mailbox).getMessage();
          scf::ConditionOp::create(b, received.front(), received.drop_front());
        },
        [&](OpBuilder &, Location, ValueRange) { scf::YieldOp::create(b); });

    for (auto [value, received] : llvm::zip(message, loop.getAfterArguments()))
      map.lookup(value).replaceAllUsesWith(received);
    for (Operation *op : llvm::reverse(dispatched))
      map.lookup(op)->erase();
    Block *body = loop.getAfterBody();
    body->getOperations().splice(body->begin(), copy.getBody()->getOperations());
    copy.erase();
    return loop;
  }

  /// Has workers read a long message again after their last loop of dots, so that the loop has the
  /// registers that would have held it.
  void recallAfterLoops(scf::WhileOp following) {
    Block *body = following.getAfterBody();
    auto ops = llvm::reverse(*body);
    auto last = llvm::find_if(
        ops, [](Operation &op) { return holds<scf::ForOp>(&op) && holds<MmaOp>(&op); });
    if (message.size() <= kShortMessage || last == ops.end())
      return;
    b.setInsertionPointAfter(&*last);
    auto recall = RecallOp::create(b, mailedTypes(), mailbox);
    for (auto [held, fresh] :
         llvm::zip_equal(body->getArguments(), recall.getMessage().drop_front()))
      held.replaceUsesWithIf(fresh, [&](OpOperand &use) {
        return recall->isBeforeInBlock(body->findAncestorOpInBlock(*use.getOwner()));
      });
  }

  func::FuncOp kernel;
  tile::TicketsOp tickets;
  ImplicitLocOpBuilder b;
  SmallVector<Operation *> program;
  SetVector<Operation *> dispatched;
  SmallVector<Value> message;
  SmallVector<Value> needs;         ///< A ticket for which one of these is false can be left out.
  DenseMap<Value, size_t> loaderOf; ///< By ring.
  Value mailbox;
  Value nearlyDone; ///< Where the first loader asks for the next ticket.
};

struct SplitRoles : impl::SplitRolesBase<SplitRoles> {
  void runOnOperation() override {
    // A kernel that stores nothing has lost its ticket loop, and needs no role.
    for (auto tickets : collect<tile::TicketsOp>(getOperation()))
      Splitter(getOperation(), tickets).run();
  }
};

} // namespace
} // namespace kiln
