// Shadow memory: which addresses a launch may touch, and who has touched each one.
//
// Two accesses race when they overlap, are not both reads or both atomics, and no barrier lies
// between them. That depends only on the program, so a race is found whatever order threads ran in.
#pragma once
#include <algorithm>
#include <cstdint>
#include <unordered_map>
#include <vector>

enum class Operation { read, write, atomic };

// Mirrored by a ctypes structure in kernels.py.
struct Region {
  enum Kind : uint64_t { read_only, global, static_shared, dynamic_shared };
  uintptr_t begin, end;
  Kind kind;

  bool holds(uintptr_t address, size_t size) const {
    return address >= begin && address < end && size <= end - address;
  }
  bool is_shared() const { return kind >= static_shared; }
};

// The latest access of one kind. When several are unordered, `scope` widens to cover them all.
struct Access {
  enum Scope : uint16_t { thread_scope, warp_scope, block_scope, grid_scope };
  uint32_t time;  // zero if there has been none
  uint16_t thread;
  Scope scope;
};

// Time advances at each barrier, so an access precedes a barrier if its time is smaller.
class Clock {
 public:
  void start_launch() { now = 0; }
  void start_block() { block_start = block_barrier = ++now; }
  void pass_block_barrier() { block_barrier = ++now; }
  void pass_warp_barrier(int warp) { warp_barrier[warp] = ++now; }
  void start_warp(int warp) { warp_barrier[warp] = now; }
  bool in_this_block(Access access) const { return access.time >= block_start; }

  // The narrowest scope that holds `thread` and whatever of `earlier` is not ordered before it.
  Access::Scope unordered_scope(Access earlier, int thread) const {
    if (!earlier.time) return Access::thread_scope;
    if (!in_this_block(earlier) || earlier.scope == Access::grid_scope) return Access::grid_scope;
    if (earlier.time < block_barrier) return Access::thread_scope;
    if (earlier.scope == Access::block_scope || earlier.thread / 32 != thread / 32)
      return Access::block_scope;
    if (earlier.time < warp_barrier[thread / 32]) return Access::thread_scope;
    return earlier.thread == thread ? earlier.scope : Access::warp_scope;
  }

  void record(Access& latest, int thread) const {
    latest = {now, uint16_t(thread), unordered_scope(latest, thread)};
  }

 private:
  uint32_t now, block_start, block_barrier, warp_barrier[32];
};

class Shadow {
 public:
  Clock clock;

  void start_launch(const Region* first, int count) {
    regions.assign(first, first + count);
    used.assign(count, false);
    for (auto& entry : pages) recent[entry.first % n_recent] = nullptr;
    pages.clear();
    clock.start_launch();
  }

  // Returns what is wrong with the access, or null.
  const char* check(uintptr_t address, size_t size, Operation operation, int thread) {
    Page* page = &find_page(address);
    if (!page->region || !page->region->holds(address, size)) {
      page->region = find_region(address, size);
      if (!page->region) return describe_stray(address);
    }
    const Region& region = *page->region;
    if (region.kind == Region::read_only)
      return operation == Operation::read ? nullptr : "write to a const argument";

    const int shift = __builtin_ctzl(address | size | 16);
    for (uintptr_t at = address; at < address + size; at += 1 << page->shift) {
      if (at != address && at % page_bytes == 0) page = &find_page(at);
      if (shift < page->shift) page->refine(shift);
      Cell& cell = page->cells[at % page_bytes >> page->shift];
      if (region.is_shared()) {
        if (!clock.in_this_block(cell.write)) cell = {};  // each block has its own shared memory
        const bool may_be_padding = size > 8 && at != address;
        if (!cell.write.time && operation != Operation::write && !may_be_padding)
          return "read of uninitialised shared memory";
      }
      if (const char* race = update(cell, operation, thread)) return race;
    }
    return nullptr;
  }

  size_t static_shared_bytes_used() const {
    size_t total = 0;
    for (size_t i = 0; i < regions.size(); i++)
      if (used[i] && regions[i].kind == Region::static_shared)
        total += regions[i].end - regions[i].begin;
    return total;
  }

 private:
  static constexpr size_t page_bytes = 512, n_recent = 4096;

  struct Cell {
    Access write, atomic, read;
  };

  // Pages are made on first touch, so a launch pays for what it uses and not for what it is given.
  // They are keyed by address, so arguments that alias share them.
  struct Page {
    uintptr_t number = 0;
    const Region* region = nullptr;  // the last one matched here
    int shift = 9;                   // a cell covers 2^shift bytes: the narrowest access so far
    std::vector<Cell> cells;

    __attribute__((noinline)) void refine(int narrower) {
      std::vector<Cell> finer(page_bytes >> narrower);
      if (!cells.empty())
        for (size_t i = 0; i < finer.size(); i++) finer[i] = cells[i >> (shift - narrower)];
      cells.swap(finer);
      shift = narrower;
    }
  };

  std::vector<Region> regions;
  std::vector<bool> used;
  std::unordered_map<uintptr_t, Page> pages;
  Page* recent[n_recent];

  Page& find_page(uintptr_t address) {
    const uintptr_t number = address / page_bytes;
    Page*& page = recent[number % n_recent];
    if (!page || page->number != number) {
      page = &pages[number];
      page->number = number;
    }
    return *page;
  }

  __attribute__((noinline)) const Region* find_region(uintptr_t address, size_t size) {
    for (size_t i = 0; i < regions.size(); i++)
      if (regions[i].holds(address, size)) {
        used[i] = true;
        return &regions[i];
      }
    return nullptr;
  }

  __attribute__((cold)) const char* describe_stray(uintptr_t address) const {
    for (const Region& region : regions)
      if (region.kind == Region::dynamic_shared && address - region.begin < 240 * 1024)
        return "out of bounds of dynamic shared memory";
    for (const Region& region : regions)
      if (region.is_shared() && address + 8192 >= region.begin && address < region.end + 8192)
        return "out of bounds of shared memory";
    return "out of bounds of global memory";
  }

  const char* update(Cell& cell, Operation operation, int thread) const {
    static constexpr const char* races[] = {
        nullptr, "race between lanes of a warp", "race between warps of a block",
        "race between blocks"};
    auto scope = clock.unordered_scope(cell.write, thread);
    if (operation != Operation::atomic)
      scope = std::max(scope, clock.unordered_scope(cell.atomic, thread));
    if (operation != Operation::read)
      scope = std::max(scope, clock.unordered_scope(cell.read, thread));
    clock.record(operation == Operation::read    ? cell.read
                 : operation == Operation::write ? cell.write
                                                 : cell.atomic,
                 thread);
    return races[scope];
  }
};
