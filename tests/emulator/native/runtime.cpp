// Runs a grid one block at a time, with a fiber for each thread.
//
// Kernels are built with g++'s sanitizers but not linked to their libraries: the hooks at the end
// of this file take their place, and so see every load and store.
#include <numeric>
#include <random>

#include "fiber.h"
#include "interface.h"
#include "shadow.h"

uint3 threadIdx, blockIdx, blockDim, gridDim;

// Mirrored by a ctypes structure in kernels.py.
struct Report {
  const char* problem;  // null after a clean launch
  uint64_t static_shared_bytes;
  uint64_t code_offset;  // of the faulty access in this library, where the line is not known
  int line;
  unsigned block[3], thread;
};

extern "C" const char __ehdr_start[], __bss_start[];  // the linker's bounds on code and constants

namespace {

enum class State { at_block_barrier, at_warp_barrier, at_warp_exchange, returned };

struct Thread {
  Fiber fiber;
  State state;
  int line;        // where it waits
  uint64_t offer;  // its operand to the vote or shuffle it waits in
};

// Not a multiple of the page size, or the tops of all stacks would compete for one cache set.
constexpr size_t stack_bytes = 64 * 1024 + 320;
alignas(64) char stacks[1024][stack_bytes];

Fiber scheduler;
Thread threads[1024];
uint64_t offers[32];  // of the exchange that the running warp has just completed
unsigned warp_votes;
int block_votes;
Shadow shadow;
std::minstd_rand generator;
const emulator::Kernel* kernel;
const unsigned long long* arguments;
Report* report;

// Inside a thread

void wait(State state, int line, uint64_t offer = 0) {
  Thread& thread = threads[threadIdx.x];
  thread.state = state;
  thread.line = line;
  thread.offer = offer;
  switch_fiber(&thread.fiber, &scheduler);
}

void note_problem(const char* problem, int thread, int line) {
  *report = {problem, 0, 0, line, {blockIdx.x, blockIdx.y, blockIdx.z}, unsigned(thread)};
}

// Never returns: the scheduler abandons the launch before the faulty operation is carried out.
void fail(const char* problem, int line, const void* code = nullptr) {
  note_problem(problem, threadIdx.x, line);
  if (code) report->code_offset = static_cast<const char*>(code) - __ehdr_start;
  wait(State::returned, 0);
}

void wait_for_warp(State state, unsigned mask, int line, uint64_t offer = 0) {
  if (mask != ~0u) fail("only full warp masks are emulated", line);
  wait(state, line, offer);
}

void run_thread() {
  kernel->run(arguments);
  wait(State::returned, 0);
}

template <Operation operation>
__attribute__((flatten)) void check(const void* pointer, size_t size, const void* code) {
  const char* address = static_cast<const char*>(pointer);
  if (uintptr_t(address) - uintptr_t(stacks[threadIdx.x]) < stack_bytes) return;
  if (operation == Operation::read && address >= __ehdr_start && address < __bss_start) return;
  if (const char* problem = shadow.check(uintptr_t(address), size, operation, threadIdx.x))
    fail(problem, 0, code);
}

// The scheduler

std::vector<unsigned> shuffled_range(size_t count) {
  std::vector<unsigned> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), generator);
  return order;
}

// Whether a warp's lanes all stopped at the same place. Lanes beyond the block count as returned.
bool check_converged(unsigned first) {
  const unsigned end = std::min(first + 32, blockDim.x);
  const Thread& leader = threads[first];
  for (unsigned index = first + 1; index < end; index++) {
    const Thread& thread = threads[index];
    if (thread.state != leader.state || thread.line != leader.line) {
      note_problem("divergence: only part of a warp reached a barrier, vote or shuffle", index,
                   std::max(thread.line, leader.line));
      return false;
    }
  }
  const bool needs_all_lanes =
      leader.state == State::at_warp_barrier || leader.state == State::at_warp_exchange;
  if (needs_all_lanes && end < first + 32)
    note_problem("divergence: a full mask names lanes beyond the block", first, leader.line);
  return !report->problem;
}

// Runs a warp until it returns or reaches a block barrier.
bool run_warp(unsigned warp, const std::vector<unsigned>& lanes) {
  const unsigned first = warp * 32;
  for (;;) {
    for (unsigned lane : lanes) {
      if (first + lane >= blockDim.x) continue;
      threadIdx.x = first + lane;
      switch_fiber(&scheduler, &threads[first + lane].fiber);
      if (report->problem) return false;
    }
    if (!check_converged(first)) return false;

    if (threads[first].state == State::at_warp_barrier) {
      shadow.clock.pass_warp_barrier(warp);
    } else if (threads[first].state == State::at_warp_exchange) {
      // The clock stands still: CUDA does not promise that votes and shuffles order memory.
      warp_votes = 0;
      for (int lane = 0; lane < 32; lane++) {
        offers[lane] = threads[first + lane].offer;
        warp_votes |= unsigned(offers[lane] != 0) << lane;
      }
    } else {
      return true;
    }
  }
}

bool pass_block_barrier(const std::vector<unsigned>& warps) {
  const int line = threads[warps.front() * 32].line;
  for (unsigned warp : warps)
    if (threads[warp * 32].line != line) {
      note_problem("divergence: warps wait at different barriers", warp * 32, line);
      return false;
    }
  block_votes = 0;
  for (unsigned index = 0; index < blockDim.x; index++) block_votes += threads[index].offer != 0;
  shadow.clock.pass_block_barrier();
  return true;
}

bool run_block() {
  const auto lanes = shuffled_range(32);
  auto warps = shuffled_range((blockDim.x + 31) / 32);
  shadow.clock.start_block();
  for (unsigned warp : warps) shadow.clock.start_warp(warp);
  for (unsigned index = 0; index < blockDim.x; index++)
    threads[index].fiber.prepare(stacks[index], stack_bytes, run_thread);

  for (;;) {
    for (unsigned warp : warps)
      if (!run_warp(warp, lanes)) return false;
    // As on a GPU, a barrier does not wait for warps that have returned.
    const auto has_returned = [](unsigned warp) {
      return threads[warp * 32].state == State::returned;
    };
    warps.erase(std::remove_if(warps.begin(), warps.end(), has_returned), warps.end());
    if (warps.empty()) return true;
    if (!pass_block_barrier(warps)) return false;
    std::shuffle(warps.begin(), warps.end(), generator);
  }
}

}  // namespace

// Called by Python. `shape` is the grid's three sizes, then the block's one.

extern "C" __attribute__((visibility("default"))) void emulator_launch(
    const emulator::Kernel* launched, const unsigned long long* packed, const unsigned* shape,
    const Region* regions, int n_regions, unsigned seed, Report* result) {
  kernel = launched;
  arguments = packed;
  report = result;
  gridDim = {shape[0], shape[1], shape[2]};
  blockDim = {shape[3], 1, 1};
  generator.seed(seed * 2654435761u + 1);  // consecutive seeds would start out alike
  shadow.start_launch(regions, n_regions);
  for (unsigned block : shuffled_range(size_t(gridDim.x) * gridDim.y * gridDim.z)) {
    blockIdx = {block % gridDim.x, block / gridDim.x % gridDim.y, block / gridDim.x / gridDim.y};
    if (!run_block()) return;
  }
  report->static_shared_bytes = shadow.static_shared_bytes_used();
}

// Called by cuda.h

int emulator::synchronize_block(int predicate, int line) {
  wait(State::at_block_barrier, line, predicate);
  return block_votes;
}

void emulator::synchronize_warp(unsigned mask, int line) {
  wait_for_warp(State::at_warp_barrier, mask, line);
}

unsigned long long emulator::shuffle(unsigned mask, unsigned long long bits, int source_lane,
                                     int line) {
  wait_for_warp(State::at_warp_exchange, mask, line, bits);
  return offers[source_lane];
}

unsigned emulator::ballot(unsigned mask, int predicate, int line) {
  wait_for_warp(State::at_warp_exchange, mask, line, predicate);
  return warp_votes;
}

void emulator::check_atomic(void* address, unsigned long size) {
  if (uintptr_t(address) % size) fail("misaligned access", 0, __builtin_return_address(0));
  check<Operation::atomic>(address, size, __builtin_return_address(0));
}

// Called by the code that the sanitizers insert

#define ACCESS_HOOKS(suffix, size, ...)                                       \
  void __tsan_read##suffix(void* address, ##__VA_ARGS__) {                    \
    check<Operation::read>(address, size, __builtin_return_address(0));       \
  }                                                                           \
  void __tsan_write##suffix(void* address, ##__VA_ARGS__) {                   \
    check<Operation::write>(address, size, __builtin_return_address(0));      \
  }
#define UNDEFINED_HOOK(name, problem) \
  void __ubsan_handle_##name##_abort() { fail(problem, 0, __builtin_return_address(0)); }

extern "C" {
void __tsan_init() {}
ACCESS_HOOKS(1, 1)
ACCESS_HOOKS(2, 2)
ACCESS_HOOKS(4, 4)
ACCESS_HOOKS(8, 8)
ACCESS_HOOKS(16, 16)
ACCESS_HOOKS(_range, size, size_t size)
UNDEFINED_HOOK(out_of_bounds, "out of bounds of a fixed-size array")
UNDEFINED_HOOK(type_mismatch_v1, "misaligned access")
// A GPU and a CPU give different answers to these.
UNDEFINED_HOOK(divrem_overflow, "integer division by zero")
UNDEFINED_HOOK(shift_out_of_bounds, "shift by a negative or too large count")
UNDEFINED_HOOK(float_cast_overflow, "conversion of a float that the integer type cannot hold")
}
