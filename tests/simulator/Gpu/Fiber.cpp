#include "tests/simulator/Gpu/Fiber.h"

#include <sys/mman.h>

#include <array>
#include <new>

namespace kiln::simulator {
namespace {

constexpr size_t kStackBytes = 1 << 20;
constexpr size_t kGuardBytes = 1 << 16;

/// Leaves this stack's pointer in `from`, and returns on the stack `to`. If that one is new, it
/// "returns" into a function that takes `fiber`.
[[gnu::naked]] void switchStacks(Fiber *fiber, void **from, void *to) {
  asm("push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15;"
      "mov %rsp, (%rsi); mov %rdx, %rsp;"
      "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx; ret");
}

/// What `switchStacks` finds on a new stack.
struct FirstFrame {
  std::array<void *, 6> registers{};
  void (*entry)(Fiber *);
  void *returnAddress = nullptr;
};

} // namespace

Fiber::Fiber()
    : stack(static_cast<std::byte *>(mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0))) {
  if (stack == MAP_FAILED || mprotect(stack, kGuardBytes, PROT_NONE) != 0)
    throw std::bad_alloc();
}

Fiber::~Fiber() { munmap(stack, kStackBytes); }

void Fiber::reset(const std::function<void()> &body) {
  this->body = &body;
  own = new (stack + kStackBytes - sizeof(FirstFrame)) FirstFrame{.entry = start};
}

void Fiber::start(Fiber *fiber) {
  (*fiber->body)();
  fiber->suspend();
}

void Fiber::resume() { switchStacks(this, &caller, own); }

void Fiber::suspend() { switchStacks(this, &own, caller); }

} // namespace kiln::simulator
