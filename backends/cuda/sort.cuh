// A block sorts entries by code. An entry holds a code in its high half and a row in its low one.

constexpr int DIGIT_BITS = 8, N_DIGITS = 1 << DIGIT_BITS;
constexpr int MAX_RANKED = 96;  // up to here, comparing all pairs takes fewer steps than the radix

__device__ inline long long make_entry(long long code, int row) { return code << 32 | row; }
__device__ inline int code_of(long long entry) { return entry >> 32; }
__device__ inline int row_of(long long entry) { return (int)entry; }

// Rows differ, so an entry's place is the number of smaller ones.
__device__ inline void sort_by_rank(const long long* entries, long long* sorted, int size) {
  __syncthreads();
  for (int at = threadIdx.x; at < size; at += blockDim.x) {
    const long long own = entries[at];
    int rank = 0;
    for (int other = 0; other < size; ++other) rank += entries[other] < own;
    sorted[rank] = own;
  }
}

// A stable pass on the digit at `shift`. Each warp has a stretch of the entries and a line of
// `counters` [warps, N_DIGITS] to itself, so that no barrier lies in a loop over entries.
__device__ inline void sort_by_digit(const long long* entries, long long* sorted, int size,
                                     int shift, unsigned* counters) {
  const long long stretch = ((size - 1) / blockDim.x + 1) * 32LL;
  const long long begin = warp_in_block() * stretch, end = min(begin + stretch, (long long)size);
  const auto digit_of = [&](long long entry) { return code_of(entry) >> shift & (N_DIGITS - 1); };
  unsigned* own = counters + warp_in_block() * N_DIGITS;
  clear_words(counters, n_warps() * N_DIGITS);
#pragma unroll 4
  for (long long at = begin + lane_id(); at < end; at += 32) {
    atomicAdd(own + digit_of(entries[at]), 1u);
  }
  __syncthreads();

  // Counts become starts, in order of digit and then of warp.
  constexpr int SHARE = N_DIGITS / 32;
  const auto counter = [&](int i) {
    const int at = threadIdx.x * SHARE + i;
    return counters + at % n_warps() * N_DIGITS + at / n_warps();
  };
  long long share = 0, carry = 0;
  for (int i = 0; i < SHARE; ++i) share += *counter(i);
  unsigned start = running_sum(share, &carry);
  for (int i = SHARE - 1; i >= 0; --i) *counter(i) = start -= *counter(i);
  __syncthreads();

  const auto load = [&](long long at) { return at < end ? entries[at] : -1; };
  long long next = load(begin + lane_id());
  for (long long first = begin; first < end; first += 32) {
    const long long entry = next;
    next = load(first + 32 + lane_id());
    const int digit = digit_of(entry);
    unsigned peers = __ballot_sync(ALL_LANES, entry >= 0);
#pragma unroll
    for (int bit = 0; bit < DIGIT_BITS; ++bit) {
      const unsigned ones = __ballot_sync(ALL_LANES, digit >> bit & 1);
      peers &= digit >> bit & 1 ? ones : ~ones;
    }
    const int leader = entry >= 0 ? __ffs(peers) - 1 : 0;
    const bool leads = entry >= 0 && lane_id() == leader;
    const unsigned taken = leads ? atomicAdd(own + digit, (unsigned)__popc(peers)) : 0;
    const unsigned place = __shfl_sync(ALL_LANES, taken, leader);
    if (entry >= 0) sorted[place + __popc(peers & ((1u << lane_id()) - 1))] = entry;
  }
}

// Overwrites both `entries` and `spare`, and returns the one that ends up sorted.
__device__ inline const long long* sort_entries(long long* entries, long long* spare, int size,
                                                long long top_code, unsigned* counters) {
  for (int shift = 0; top_code >> shift != 0; shift += DIGIT_BITS) {
    if (size <= MAX_RANKED) {
      sort_by_rank(entries, spare, size);
      top_code = 0;
    } else {
      sort_by_digit(entries, spare, size, shift, counters);
    }
    __syncthreads();
    long long* sorted = spare;
    spare = entries, entries = sorted;
  }
  return entries;
}
