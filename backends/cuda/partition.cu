constexpr int PARTITION_THREADS = 256;
constexpr int ROWS_PER_THREAD = 8;
constexpr int TILE_ROWS = PARTITION_THREADS * ROWS_PER_THREAD;

// `by_feature`, which may be a view of the rows. Its strides count codes.
struct Columns {
  CodeTable codes;
  long long feature_stride;
  int row_stride;  // narrow, so that one multiply-add gives a place

  __device__ int operator()(long long feature, int row) const {
    return codes[feature * feature_stride + (long long)row * row_stride];
  }
};

// Loads this thread's rows of the tile at `begin` (-1 past `end`), and returns their sides as bits.
// A warp has consecutive positions, so that rows which were near each other stay so.
__device__ inline unsigned load_sides(Columns table, long long n_rows, const long long* node,
                                      const int* all_rows, const long long* sets, long long begin,
                                      long long end, int* rows) {
  const Members members(all_rows, node, n_rows, begin);
  const long long feature = node[FEATURE];
  const int size = min(end - begin, (long long)TILE_ROWS);
  const int first = threadIdx.x / 32 * 32 * ROWS_PER_THREAD + lane_id();
#pragma unroll
  for (int i = 0; i < ROWS_PER_THREAD; ++i) {
    rows[i] = first + 32 * i < size ? members[first + 32 * i] : -1;
  }
  if (node[GAIN] == NO_GAIN) return 0;
  const int cut = node[CUT];
  const bool missing_left = node[MISSING_LEFT];
  int codes[ROWS_PER_THREAD];
#pragma unroll
  for (int i = 0; i < ROWS_PER_THREAD; ++i) codes[i] = rows[i] < 0 ? cut : table(feature, rows[i]);
  unsigned sides = 0;
  if (const long long threshold = node[THRESHOLD]; is_set(threshold)) {
#pragma unroll
    for (int i = 0; i < ROWS_PER_THREAD; ++i) {
      if (rows[i] >= 0) sides |= side_by_set(sets, threshold, codes[i], missing_left) << i;
    }
    return sides;
  }
#pragma unroll
  for (int i = 0; i < ROWS_PER_THREAD; ++i) sides |= code_side(codes[i], cut, missing_left) << i;
  return sides;
}

// A block reads every job that it shares, so a deep tree's many jobs are first sliced along y.
template <class NodeOf, class Visit>
__device__ inline void for_each_piece_of_slice(const long long* nodes, long long n_jobs,
                                               NodeOf node_of, Visit visit) {
  const long long first = n_jobs * blockIdx.y / gridDim.y;
  const long long size = n_jobs * (blockIdx.y + 1) / gridDim.y - first;
  for_each_piece(
      nodes, size, TILE_ROWS / 2, TILE_ROWS / 2,
      [&](long long job) { return node_of(first + job); },
      [&](long long job, long long id, long long begin, long long end) {
        visit(first + job, id, begin, end);
      });
}

// One thread a child. The children start empty, at the two ends of their parent's range.
extern "C" __global__ void open_children(long long* nodes, const long long* parents,
                                         long long n_parents, long long first_child,
                                         long long half) {
  const long long index = (long long)blockIdx.x * blockDim.x + threadIdx.x, side = index % 2;
  if (index >= 2 * n_parents) return;
  long long* parent = nodes + parents[index / 2] * N_FIELDS;
  long long* child = nodes + (first_child + index) * N_FIELDS;
  const bool has_split = parent[GAIN] != NO_GAIN;
  if (side == 0) parent[CHILD] = has_split ? first_child + index : 0;
  for (int field = CHILD; field < N_FIELDS; ++field) child[field] = 0;
  child[TREE] = parent[TREE];
  child[KEY] = child_key(parent[KEY], side);
  child[DEPTH] = parent[DEPTH] + 1;
  child[BEGIN] = child[END] =
      parent[side && has_split ? END : BEGIN] + (parent[DEPTH] % 2 == 0 ? half : -half);
  child[PARENT] = parents[index / 2];
}

// A block takes a tile of rows at a time, and makes room for them by growing the two children
// towards each other.
extern "C" __global__ void __launch_bounds__(256, 4)
    partition(const void* by_feature, long long code_bytes, long long by_feature_stride,
              long long row_stride, long long n_rows, long long* nodes, int* all_rows,
              const long long* sets, const long long* parents, long long n_parents,
              long long first_child) {
  const Columns table = {{by_feature, code_bytes}, by_feature_stride, (int)row_stride};
  constexpr int WARPS = PARTITION_THREADS / 32;
  __shared__ int counts[2][WARPS];
  __shared__ long long starts[2][WARPS];
  const int warp = threadIdx.x / 32;
  const unsigned lanes_below = (1u << lane_id()) - 1;

  const auto node_of = [&](long long job) {
    return nodes[parents[job] * N_FIELDS + GAIN] != NO_GAIN ? parents[job] : -1;
  };
  const auto visit = [&](long long job, long long id, long long begin, long long end) {
    const long long* node = nodes + id * N_FIELDS;
    long long* left = nodes + (first_child + 2 * job) * N_FIELDS;
    for (; begin < end; begin += TILE_ROWS) {
      int rows[ROWS_PER_THREAD], ranks[ROWS_PER_THREAD];
      const unsigned sides = load_sides(table, n_rows, node, all_rows, sets, begin, end, rows);
      int n_left = 0, n_right = 0;
#pragma unroll
      for (int i = 0; i < ROWS_PER_THREAD; ++i) {
        const unsigned rights = __ballot_sync(ALL_LANES, sides >> i & 1);
        const unsigned lefts = __ballot_sync(ALL_LANES, rows[i] >= 0) & ~rights;
        ranks[i] = sides >> i & 1 ? n_right + __popc(rights & lanes_below)
                                  : n_left + __popc(lefts & lanes_below);
        n_left += __popc(lefts), n_right += __popc(rights);
      }
      if (lane_id() < 2) counts[lane_id()][warp] = lane_id() ? n_right : n_left;
      __syncthreads();
      if (threadIdx.x < 2) {
        const int side = threadIdx.x;
        long long count = 0;
        for (int w = 0; w < WARPS; ++w) count += counts[side][w];
        long long start =
            add_global(side ? left + N_FIELDS + BEGIN : left + END, side ? -count : count);
        start -= side * count;
        for (int w = 0; w < WARPS; ++w) starts[side][w] = start, start += counts[side][w];
      }
      __syncthreads();
#pragma unroll
      for (int i = 0; i < ROWS_PER_THREAD; ++i) {
        if (rows[i] >= 0) all_rows[starts[sides >> i & 1][warp] + ranks[i]] = rows[i];
      }
    }
  };
  for_each_piece_of_slice(nodes, n_parents, node_of, visit);
}

// Overwrites `leaves` [trees, rows].
extern "C" __global__ void __launch_bounds__(256, 4)
    assign_leaves(const void* by_feature, long long code_bytes, long long by_feature_stride,
                  long long row_stride, long long n_rows, const long long* nodes,
                  const int* all_rows, const long long* sets, long long n_nodes, void* leaves,
                  long long leaf_bytes) {
  const Columns table = {{by_feature, code_bytes}, by_feature_stride, (int)row_stride};
  const auto node_of = [&](long long id) { return nodes[id * N_FIELDS + CHILD] == 0 ? id : -1; };
  const auto visit = [&](long long, long long id, long long begin, long long end) {
    const long long* node = nodes + id * N_FIELDS;
    const long long origin = node[TREE] * n_rows;
    for (; begin < end; begin += TILE_ROWS) {
      int rows[ROWS_PER_THREAD];
      const unsigned sides = load_sides(table, n_rows, node, all_rows, sets, begin, end, rows);
#pragma unroll
      for (int i = 0; i < ROWS_PER_THREAD; ++i) {
        if (rows[i] < 0) continue;
        if (leaf_bytes == 2) {
          ((unsigned short*)leaves)[origin + rows[i]] = 2 * id + (sides >> i & 1);
        } else {
          ((int*)leaves)[origin + rows[i]] = 2 * id + (sides >> i & 1);
        }
      }
    }
  };
  for_each_piece_of_slice(nodes, n_nodes, node_of, visit);
}
