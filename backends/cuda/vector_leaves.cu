// The loops of ops/vector_leaves.py around one formula. They follow elementwise.cu in its source.

// A thread takes a row through every output. The formula's results are the bits of two floats.
// Overwrites `sums` [lines + 1, rows].
extern "C" __global__ void __launch_bounds__(256)
    sum_outputs(PARAMETERS, long long n_rows, const long long* __restrict__ lines,
                long long n_outputs, long long n_lines, double* __restrict__ sums) {
  const long long row = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= n_rows) return;
  for (long long line = 0; line < n_lines; ++line) sums[line * n_rows + row] = 0.0;
  double common = 0.0;
  for (long long output = 0; output < n_outputs; ++output) {
    long long bits[N_OTHERS + 1];
    evaluate_row(ARGUMENTS, output, row, bits);
    sums[lines[output] * n_rows + row] += __longlong_as_double(bits[0]);
    common += __longlong_as_double(bits[1]);
  }
  sums[n_lines * n_rows + row] = common;
}

// Threads stride over the rows (x) of one output (y), and add to `sums` [outputs, leaves, results],
// which the caller has zeroed. A block gathers the first `n_staged` of its cells in shared memory.
extern "C" __global__ void __launch_bounds__(1024)
    sum_by_shared_leaf(PARAMETERS, long long n_rows, const void* leaves, long long leaf_bytes,
                       long long n_leaves, long long n_staged, long long* sums) {
  extern __shared__ unsigned shared_words[];
  unsigned *const low = shared_words, *const high = shared_words + n_staged;
  sums += blockIdx.y * n_leaves * N_OTHERS;
  for (int cell = threadIdx.x; cell < n_staged; cell += blockDim.x) low[cell] = high[cell] = 0;
  __syncthreads();
  for (long long row = (long long)blockIdx.x * blockDim.x + threadIdx.x; row < n_rows;
       row += (long long)gridDim.x * blockDim.x) {
    long long results[N_OTHERS + 1];
    evaluate_row(ARGUMENTS, blockIdx.y, row, results);
    const long long leaf = load_leaf(leaves, leaf_bytes, row);
#pragma unroll
    for (int at = 0; at < N_OTHERS; ++at) {
      const long long cell = leaf * N_OTHERS + at;
      if (cell < n_staged) {
        add_shared(low + cell, high + cell, results[at]);
      } else {
        add_global(sums + cell, results[at]);
      }
    }
  }
  __syncthreads();
  for (int cell = threadIdx.x; cell < n_staged; cell += blockDim.x) {
    const long long sum = join_halves(low[cell], high[cell]);
    if (sum != 0) add_global(sums + cell, sum);
  }
}
