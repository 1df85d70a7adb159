// The bins that histogram.cu leaves out: those of unbundled features, and the spread.
// Both kernels add to `histograms` [jobs, bins, statistics], which the caller has zeroed.

constexpr int CODES_IN_FLIGHT = 4;
constexpr int PIECE_COST = 1024;  // in rows

// Calls add(code - low, value) for the rows whose codes are among the `n_codes` from `low` on.
template <class Add>
__device__ inline void for_each_code(const unsigned short* column, const long long* plane,
                                     Members members, int size, unsigned low, unsigned n_codes,
                                     Add add) {
  for (int first = threadIdx.x; first < size; first += blockDim.x * CODES_IN_FLIGHT) {
    int rows[CODES_IN_FLIGHT];
    unsigned codes[CODES_IN_FLIGHT];
    long long values[CODES_IN_FLIGHT];
#pragma unroll
    for (int i = 0; i < CODES_IN_FLIGHT; ++i) {
      const int at = first + i * blockDim.x;
      rows[i] = at < size ? members[at] : -1;
    }
#pragma unroll
    for (int i = 0; i < CODES_IN_FLIGHT; ++i) {
      codes[i] = rows[i] < 0 ? n_codes : column[rows[i]] - low;
    }
#pragma unroll
    for (int i = 0; i < CODES_IN_FLIGHT; ++i) values[i] = codes[i] < n_codes ? plane[rows[i]] : 0;
#pragma unroll
    for (int i = 0; i < CODES_IN_FLIGHT; ++i) {
      if (values[i] != 0) add(codes[i], values[i]);
    }
  }
}

// A block sums one plane (z) of one feature (y) over a share of the rows (x).
//
// Shared memory is two arrays of `n_cells` halves, [code][copy]. Lanes spread over the copies,
// since atomics on one word take turns. More codes than cells take several passes over the rows.
extern "C" __global__ void __launch_bounds__(1024, 1)
    histogram_unbundled(const void* by_feature, long long n_rows, const long long* unbundled,
                        long long n_cells, long long n_bins, const long long* offsets,
                        const long long* planes, long long packed, const long long* nodes,
                        const int* rows, long long first_node, long long n_jobs, long long paired,
                        long long* histograms) {
  extern __shared__ unsigned shared_words[];
  const long long feature = unbundled[blockIdx.y];
  const unsigned short* column = (const unsigned short*)by_feature + feature * n_rows;
  const int n_statistics = gridDim.z + packed, n_codes = offsets[feature + 1] - offsets[feature];
  const int window = min(n_codes, (int)n_cells);
  const int n_copies = min(32, 1 << (31 - __clz(n_cells / window))), half = window * n_copies;

  const auto node_of = [&](long long job) { return built_node(nodes, first_node, paired, job); };
  const auto visit = [&](long long job, long long id, long long begin, long long end) {
    const long long* node = nodes + id * N_FIELDS;
    const long long* plane = planes + (node[TREE] * gridDim.z + blockIdx.z) * n_rows;
    long long* bins = histograms + (job * n_bins + offsets[feature]) * n_statistics;
    const auto add_to_bin = [&](int code, long long value) {
      if (packed && blockIdx.z == 0) {
        const longlong2 both = unpack(value);
        add_global(bins + code * n_statistics, both.x);
        value = both.y;
      }
      add_global(bins + code * n_statistics + blockIdx.z + packed, value);
    };
    const auto add_to_cell = [&](int code, long long value) {
      unsigned* low = shared_words + code * n_copies + (lane_id() & (n_copies - 1));
      add_shared(low, low + half, value);
    };
    for (; begin < end; begin += PACKED_ROWS) {
      const Members members(rows, node, n_rows, begin);
      const int size = min(end - begin, PACKED_ROWS);
      if (size < n_codes) {  // too few rows to repay clearing and flushing the cells
        for_each_code(column, plane, members, size, 0, n_codes, add_to_bin);
        continue;
      }
      for (int low = 0; low < n_codes; low += window) {
        clear_words(shared_words, 2 * half);
        for_each_code(column, plane, members, size, low, window, add_to_cell);
        __syncthreads();
        for (int code = threadIdx.x; code < window; code += blockDim.x) {
          long long sum = 0;
          for (int copy = code; copy < code + n_copies; ++copy) {
            const unsigned* cell = shared_words + code * n_copies + (copy & (n_copies - 1));
            sum += join_halves(cell[0], cell[half]);
          }
          if (sum != 0) add_to_bin(low + code, sum);
        }
        __syncthreads();
      }
    }
  };
  for_each_piece(nodes, n_jobs, PIECE_COST, 2 * PIECE_COST, node_of, visit);
}

// A block sums the squared gradients of a share of the rows, and counts those in the bag.
extern "C" __global__ void __launch_bounds__(256)
    sum_spread(long long n_rows, long long n_planes, double unit, long long n_bins,
               const long long* planes, long long packed, const long long* nodes, const int* rows,
               long long first_node, long long n_jobs, long long paired, long long* histograms) {
  const auto node_of = [&](long long job) { return built_node(nodes, first_node, paired, job); };
  const auto visit = [&](long long job, long long id, long long begin, long long end) {
    const long long* node = nodes + id * N_FIELDS;
    const long long* plane = planes + node[TREE] * n_planes * n_rows;
    const Members members(rows, node, n_rows, begin);
    long long squares = 0, count = 0;
#pragma unroll 4
    for (long long at = threadIdx.x; at < end - begin; at += blockDim.x) {
      const long long* own = plane + members[at];
      const longlong2 both = packed ? unpack(*own) : longlong2{*own, own[n_rows]};
      squares += square_steps(both.x, unit), count += both.y > 0;
    }
    squares = block_sum(squares), count = block_sum(count);
    long long* spread = histograms + ((job + 1) * n_bins - 1) * (n_planes + packed);
    if (threadIdx.x < 2) add_global(spread + threadIdx.x, threadIdx.x ? count : squares);
  };
  for_each_piece(nodes, n_jobs, PIECE_COST, PIECE_COST, node_of, visit);
}
