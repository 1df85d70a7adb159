// What a kernel's object file and the runtime's share. Like NVRTC, it has no standard headers.
#pragma once

struct uint3 {
  unsigned x, y, z;
};

namespace emulator {

// Each waits for the other threads. `line` tells one call in the source from another.
int synchronize_block(int predicate, int line);  // returns how many predicates were true
void synchronize_warp(unsigned mask, int line);
unsigned long long shuffle(unsigned mask, unsigned long long bits, int source_lane, int line);
unsigned ballot(unsigned mask, int predicate, int line);

void check_atomic(void* address, unsigned long size);

// Mirrored by ctypes structures in kernels.py.
struct Parameter {
  char kind;  // 'i' integer, 'f' floating point, '*' anything else
  bool is_pointer, is_const;
  int size;  // of the value, or of what it points to
};

struct Kernel {
  void (*run)(const unsigned long long* arguments);
  const Parameter* parameters;
  int n_parameters, max_threads;
};

}  // namespace emulator
