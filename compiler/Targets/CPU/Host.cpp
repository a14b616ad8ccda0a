#include "compiler/Targets/CPU/Host.h"

#include "cache/Image.h"
#include "compiler/Codegen/Arguments.h"
#include "compiler/Support/Walks.h"
#include "compiler/Targets/CPU/Buffer.h"
#include "compiler/Targets/CPU/Loops.h"
#include "compiler/Targets/CPU/Passes.h"
#include "compiler/Targets/CPU/Processor.h"

using namespace mlir;

namespace kiln::cpu {
namespace {

class HostCaller {
public:
  HostCaller(Operation *op, Value host) : b(op->getLoc(), op), host(host) {}
  HostCaller(const ImplicitLocOpBuilder &b, Value host) : b(b), host(host) {}

  void send(CpuHost::Message message, Value word = {}) {
    Type i64 = b.getI64Type();
    Value at = advance(host, position(b, offsetof(CpuHost, receive)), b.getI8Type());
    auto type =
        LLVM::LLVMFunctionType::get(b.getType<LLVM::LLVMVoidType>(), {host.getType(), i64, i64});
    LLVM::CallOp::create(b, type,
                         ValueRange{LLVM::LoadOp::create(b, host.getType(), at), host,
                                    position(b, message), word ? word : Value(position(b, 0))});
  }

  /// A character at a time, so that the code needs no data beside it.
  void sayText(StringRef text) {
    for (char character : text)
      send(CpuHost::kCharacter, position(b, character));
  }

  void sayNumber(Term number) {
    if (!number.elementType().isF32())
      return send(CpuHost::kInteger, number);
    send(CpuHost::kFloat, number.bitcast().to<arith::ExtUIOp>(b.getI64Type()));
  }

  void sayTile(Value tile, int lanes) {
    const Buffer buffer(tile.getDefiningOp<ReadOp>().getBuffer(), tile::typeOf(tile), lanes);
    forEach(b, buffer.height(), 1, [&](Term row) {
      sayText(tile::typeOf(tile).getRank() == 2 ? "\n  [" : "[");
      forEach(b, buffer.width(), 1, [&](Term column) {
        sayText(" ");
        sayNumber(buffer.loadScalar(row, column));
      });
      sayText(" ]");
    });
  }

  ImplicitLocOpBuilder b;

private:
  Value host;
};

} // namespace

void callHost(func::FuncOp function, Value host) {
  for (auto say : collect<tile::SayOp>(function)) {
    HostCaller caller(say, host);
    caller.sayText(say.getText());
    if (Value number = say.getNumber(); number && tile::isTile(number))
      caller.sayTile(number, Processor::of(function).lanes);
    else if (number)
      caller.sayNumber({caller.b, number});
    say.erase();
  }
  for (auto tell : collect<tile::TellOp>(function)) {
    HostCaller(tell, host).send(tell.getFails() ? CpuHost::kFail : CpuHost::kPrint);
    tell.erase();
  }
}

void yieldProcessor(ImplicitLocOpBuilder &b, func::FuncOp function) {
  Value host = ArgumentReader(b, function.getArgument(0)).ticketCounter(*recordedLaunch(function));
  HostCaller(b, host).send(CpuHost::kYield);
}

} // namespace kiln::cpu
