// Describes each kernel to Python: its parameters' types, and how to call it with packed arguments.
#pragma once
#include "interface.h"

namespace emulator {

template <class T> constexpr Parameter description = {'*', false, false, 0};
#define EMULATOR_DESCRIBE(T, kind) \
  template <> constexpr Parameter description<T> = {kind, false, false, sizeof(T)};
EMULATOR_DESCRIBE(bool, 'i')
EMULATOR_DESCRIBE(signed char, 'i')
EMULATOR_DESCRIBE(unsigned char, 'i')
EMULATOR_DESCRIBE(short, 'i')
EMULATOR_DESCRIBE(unsigned short, 'i')
EMULATOR_DESCRIBE(int, 'i')
EMULATOR_DESCRIBE(unsigned, 'i')
EMULATOR_DESCRIBE(long long, 'i')
EMULATOR_DESCRIBE(unsigned long long, 'i')
EMULATOR_DESCRIBE(float, 'f')
EMULATOR_DESCRIBE(double, 'f')
template <class T>
constexpr Parameter description<T*> = {description<T>.kind, true, false, description<T>.size};
template <class T>
constexpr Parameter description<const T*> = {description<T>.kind, true, true, description<T>.size};

template <auto kernel> struct Export;
template <class... Types, void (*kernel)(Types...)> struct Export<kernel> {
  // The spare element lets a kernel have no parameters.
  static constexpr Parameter parameters[] = {description<Types>..., {}};

  template <int... index>
  __attribute__((no_sanitize_thread)) static void run(const unsigned long long* arguments) {
    kernel(*reinterpret_cast<const Types*>(arguments + index)...);
  }

  static constexpr Kernel describe(int max_threads = 1024, int /* min_blocks */ = 0) {
    return {run<__integer_pack(sizeof...(Types))...>, parameters, sizeof...(Types), max_threads};
  }
};

}  // namespace emulator

// The optional arguments are those of the kernel's __launch_bounds__.
#define EMULATOR_EXPORT(name, ...)                                                       \
  extern "C" __attribute__((visibility("default"))) const emulator::Kernel kernel_##name = \
      emulator::Export<name>::describe(__VA_ARGS__);
