// Selection of each group's quantile. Two passes over the rows narrow a group down to one coarse
// bin, and a block then selects among the rows of that bin, its candidates.

constexpr int N_DIGITS = 256;

// What the kernels keep for a group. Its candidates are placed from `begin` up to `end`.
struct Group {
  long long bin, rank, begin, end;
};

// One line's rows. With no `weight_scale`, each has one step.
struct Line {
  const double *y, *raw, *weights;
  double weight_scale;
  long long absolute, n_rows;

  __device__ double residual(long long row) const {
    return residual_of(y[row], raw[row], absolute);
  }

  __device__ long long steps(long long row) const {
    return weight_scale > 0 ? steps_in_bag(weights[row], weight_scale) : 1;
  }

  // Every warp samples the same rows, and so finds the same bins.
  __device__ long long usual_exponent() const {
    const long long step = n_rows / SAMPLED_ROWS + 1;
    long long total = 0, count = 0;
    for (long long row = lane_id() * step; row < n_rows; row += 32 * step) {
      const long long exponent = exponent_of(residual(row));
      total += exponent, count += exponent > 0;
    }
    return warp_sum(total) / max(warp_sum(count), 1LL);
  }
};

// For the whole block: the first place at which the steps reach `rank`, and the rank within it.
template <class Steps>
__device__ inline longlong2 find_rank(Steps steps_at, int n_places, long long rank) {
  long long carry = 0, n_passed = 0, passed = 0;
  for (int first = 0; first < n_places; first += blockDim.x) {
    const int at = first + threadIdx.x;
    const long long own = at < n_places ? steps_at(at) : 0;
    if (running_sum(own, &carry) < rank) n_passed += 1, passed += own;
  }
  n_passed = block_sum(n_passed);
  return {n_passed, rank - block_sum(passed)};
}

// Adds the steps and the number of rows to `sums` [groups << bits, 2], which the caller has zeroed.
// Threads stride over the rows (x) of one line (y). `n_shared` is 0, or every cell is in the block.
extern "C" __global__ void __launch_bounds__(1024)
    sum_by_bin(const double* y, long long y_step, const double* raw, const double* weights,
               double weight_scale, long long absolute, long long n_rows, const void* leaves,
               long long leaf_bytes, const long long* group_of, long long bits, long long n_shared,
               long long* sums) {
  extern __shared__ unsigned shared_words[];
  unsigned *low = shared_words, *high = low + n_shared, *counts = high + n_shared;
  clear_words(shared_words, 3 * n_shared);
  const long long first = blockIdx.y * n_rows, stride = (long long)gridDim.x * blockDim.x;
  const Line line{y + blockIdx.y * y_step, raw + first, weights, weight_scale, absolute, n_rows};
  const long long usual = line.usual_exponent();
  for (long long row = (long long)blockIdx.x * blockDim.x + threadIdx.x; row < n_rows;
       row += stride) {
    const long long steps = line.steps(row);
    if (steps == 0) continue;
    const long long group = group_of[load_leaf(leaves, leaf_bytes, first + row)];
    const long long cell = (group << bits) + coarse_bin(line.residual(row), usual, bits);
    if (n_shared == 0) {
      add_global(sums + 2 * cell, steps), add_global(sums + 2 * cell + 1, 1);
    } else {
      add_shared(low + cell, high + cell, steps), atomicAdd(counts + cell, 1u);
    }
  }
  __syncthreads();
  for (int cell = threadIdx.x; cell < n_shared; cell += blockDim.x) {
    if (counts[cell] == 0) continue;
    add_global(sums + 2 * cell, join_halves(low[cell], high[cell]));
    add_global(sums + 2 * cell + 1, counts[cell]);
  }
}

// A block finds one group's bin, and reserves room for its rows. `n_placed` starts at 0.
extern "C" __global__ void __launch_bounds__(256)
    choose_bins(const long long* sums, long long bits, const double* levels, long long* n_placed,
                long long* groups) {
  const long long* own = sums + 2 * ((long long)blockIdx.x << bits);
  long long total = 0;
  for (int at = threadIdx.x; at < 1 << bits; at += blockDim.x) total += own[2 * at];
  const long long rank = rank_at(block_sum(total), levels[blockIdx.x]);
  const longlong2 found = find_rank([&](int at) { return own[2 * at]; }, 1 << bits, rank);
  if (threadIdx.x == 0) {
    const long long begin = add_global(n_placed, own[2 * found.x + 1]);
    ((Group*)groups)[blockIdx.x] = {found.x, found.y, begin, begin};
  }
}

// Writes the key and steps of each candidate to `placed` [any, 2], in any order within its group.
extern "C" __global__ void __launch_bounds__(1024)
    place_candidates(const double* y, long long y_step, const double* raw, const double* weights,
                     double weight_scale, long long absolute, long long n_rows, const void* leaves,
                     long long leaf_bytes, const long long* group_of, long long bits,
                     long long* groups, long long* placed) {
  const long long first = blockIdx.y * n_rows, stride = (long long)gridDim.x * blockDim.x;
  const Line line{y + blockIdx.y * y_step, raw + first, weights, weight_scale, absolute, n_rows};
  const long long usual = line.usual_exponent();
  for (long long row = (long long)blockIdx.x * blockDim.x + threadIdx.x; row < n_rows;
       row += stride) {
    Group* group = (Group*)groups + group_of[load_leaf(leaves, leaf_bytes, first + row)];
    const double residual = line.residual(row);
    if (coarse_bin(residual, usual, bits) != group->bin) continue;
    const long long steps = line.steps(row);
    if (steps == 0) continue;
    long long* pair = placed + 2 * add_global(&group->end, 1);
    pair[0] = key_of(residual), pair[1] = steps;
  }
}

// A block takes one group. Each turn cuts the range of keys into digits, and keeps one digit's.
extern "C" __global__ void __launch_bounds__(256)
    select_candidates(const long long* groups, const long long* placed, double* found) {
  __shared__ unsigned sums[2 * N_DIGITS];
  const Group* group = (const Group*)groups + blockIdx.x;
  long long least = -LARGEST, greatest = LARGEST, rank = group->rank;
  const auto for_each_in_range = [&](auto visit) {
    for (long long at = group->begin + threadIdx.x; at < group->end; at += blockDim.x) {
      const long long key = placed[2 * at];
      if (least <= key && key <= greatest) visit(key, placed[2 * at + 1]);
    }
  };
  while (rank > 0) {
    long long low = LARGEST, high = -LARGEST;
    for_each_in_range(
        [&](long long key, long long) { low = min(low, key), high = max(high, key); });
    least = block_min(low), greatest = block_max(high);
    if (least == greatest) break;
    int shift = 0;  // the difference of two keys fits only an unsigned word
    while ((unsigned long long)(greatest >> shift) - (least >> shift) >= N_DIGITS) ++shift;
    const long long base = least >> shift, width = 1LL << shift;
    clear_words(sums, 2 * N_DIGITS);
    for_each_in_range([&](long long key, long long steps) {
      unsigned* sum = sums + ((key >> shift) - base);
      add_shared(sum, sum + N_DIGITS, steps);
    });
    __syncthreads();
    const auto steps_at = [&](int at) { return join_halves(sums[at], sums[at + N_DIGITS]); };
    const longlong2 digit = find_rank(steps_at, N_DIGITS, rank);
    least = (base + digit.x) * width, greatest = least + (width - 1), rank = digit.y;
  }
  if (threadIdx.x == 0) found[blockIdx.x] = rank > 0 ? value_of_key(least) : 0.0;
}
