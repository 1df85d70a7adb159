// The loops around one formula. Threads stride over the rows (x) of one tree (y).
//
// translate.py defines, for each formula: PARAMETERS and ARGUMENTS, its arrays and scalars;
// evaluate_row, which stores its outputs and returns its N_OTHERS other results; and TAKE_MAX.

// Combines the other results into `reduced` [others, trees], which the caller has zeroed.
extern "C" __global__ void __launch_bounds__(256)
    map_rows(PARAMETERS, long long n_rows, long long* reduced) {
  __shared__ long long by_warp[N_OTHERS + 1][8];
  const auto combine = [](long long a, long long b) { return TAKE_MAX ? max(a, b) : a + b; };
  const long long stride = (long long)gridDim.x * blockDim.x;
  long long totals[N_OTHERS + 1] = {}, others[N_OTHERS + 1];
  for (long long row = (long long)blockIdx.x * blockDim.x + threadIdx.x; row < n_rows;
       row += stride) {
    evaluate_row(ARGUMENTS, blockIdx.y, row, others);
#pragma unroll
    for (int i = 0; i < N_OTHERS; ++i) totals[i] = combine(totals[i], others[i]);
  }
#pragma unroll
  for (int i = 0; i < N_OTHERS; ++i) {
    const long long total = warp_reduce(totals[i], combine);
    if (lane_id() == 0) by_warp[i][threadIdx.x / 32] = total;
  }
  __syncthreads();
  if ((int)threadIdx.x < N_OTHERS) {
    long long total = 0;
    for (unsigned warp = 0; warp < blockDim.x / 32; ++warp) {
      total = combine(total, by_warp[threadIdx.x][warp]);
    }
    long long* target = reduced + threadIdx.x * gridDim.y + blockIdx.y;
    if (TAKE_MAX) {
      atomicMax(target, total);
    } else {
      add_global(target, total);
    }
  }
}

// Adds the other results to `sums` [leaves, others], which the caller has zeroed. Lanes spread
// over `n_copies` of the sums in shared memory; with none, they add to `sums` directly.
extern "C" __global__ void __launch_bounds__(1024)
    sum_by_leaf(PARAMETERS, long long n_rows, const void* leaves, long long leaf_bytes,
                long long n_leaves, long long n_copies, long long* sums) {
  extern __shared__ unsigned shared_words[];
  const int n_words = n_leaves * N_OTHERS * n_copies, copy = lane_id() & (n_copies - 1);
  for (int i = threadIdx.x; i < 2 * n_words; i += blockDim.x) shared_words[i] = 0;
  __syncthreads();
  const long long stride = (long long)gridDim.x * blockDim.x;
  for (long long row = (long long)blockIdx.x * blockDim.x + threadIdx.x; row < n_rows;
       row += stride) {
    const long long leaf = load_leaf(leaves, leaf_bytes, blockIdx.y * n_rows + row);
    long long others[N_OTHERS + 1];
    evaluate_row(ARGUMENTS, blockIdx.y, row, others);
#pragma unroll
    for (int i = 0; i < N_OTHERS; ++i) {
      if (n_copies == 0) {
        add_global(sums + leaf * N_OTHERS + i, others[i]);
      } else {
        unsigned* low = shared_words + (i * n_leaves + leaf) * n_copies + copy;
        add_shared(low, low + n_words, others[i]);
      }
    }
  }
  __syncthreads();
  for (int cell = threadIdx.x; cell * n_copies < n_words; cell += blockDim.x) {
    long long sum = 0;
    for (int at = cell * n_copies; at < (cell + 1) * n_copies; ++at) {
      sum += join_halves(shared_words[at], shared_words[at + n_words]);
    }
    if (sum != 0) add_global(sums + cell % n_leaves * N_OTHERS + cell / n_leaves, sum);
  }
}
