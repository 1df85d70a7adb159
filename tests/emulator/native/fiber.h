// Cooperative threads. A launch switches millions of times, and swapcontext makes a system call
// for each, so x86-64 has its own switch.
#pragma once
#include <cstddef>

#if defined(__x86_64__) && !defined(EMULATOR_UCONTEXT)

struct Fiber {
  void* stack_pointer;

  // Lays out the stack as switch_fiber leaves it: six registers under a return address.
  void prepare(char* stack, size_t size, void (*entry)()) {
    void** frame = reinterpret_cast<void**>(stack + size) - 8;
    frame[6] = reinterpret_cast<void*>(entry);
    stack_pointer = frame;
  }
};

extern "C" void switch_fiber(Fiber* from, Fiber* to);
asm(R"(
  .pushsection .text
switch_fiber:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov (%rsi), %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  pop %rax
  jmp *%rax  # a ret to another stack would always be mispredicted
  .popsection
)");

#else
#include <ucontext.h>

struct Fiber {
  ucontext_t context;

  void prepare(char* stack, size_t size, void (*entry)()) {
    getcontext(&context);
    context.uc_stack.ss_sp = stack;
    context.uc_stack.ss_size = size;
    makecontext(&context, entry, 0);
  }
};

inline void switch_fiber(Fiber* from, Fiber* to) { swapcontext(&from->context, &to->context); }

#endif
