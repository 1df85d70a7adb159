// The rows of nodes, and how blocks share them out with no help from the host.

// A node's rows from position `begin` on.
struct Members {
  const int* rows;  // null for a root of all the rows, which are consecutive
  int first_row;

  __device__ Members(const int* all_rows, const long long* node, long long n_rows, long long begin)
      : rows(node[DEPTH] == 0 && node[END] - node[BEGIN] == n_rows ? nullptr : all_rows + begin),
        first_row(begin - node[TREE] * n_rows) {}

  __device__ int operator[](int at) const { return rows ? rows[at] : first_row + at; }
};

__device__ inline long long size_of(const long long* nodes, long long id) {
  return nodes[id * N_FIELDS + END] - nodes[id * N_FIELDS + BEGIN];
}

// The node of a job whose rows are read.
__device__ inline long long built_node(const long long* nodes, long long first_node,
                                       long long paired, long long job) {
  if (!paired) return first_node + job;
  const long long left = first_node + 2 * job;
  return left + (size_of(nodes, left + 1) < size_of(nodes, left));
}

// Lays the jobs' rows end to end, gives each block along x an equal share, and calls
// visit(job, node, begin, end) for each piece of this block's. All its threads make the same calls.
// node_of(job) is a node's id, or -1 to skip. Starting a job costs as much as `overhead` rows,
// and no share is less than `least` rows.
template <class NodeOf, class Visit>
__device__ inline void for_each_piece(const long long* nodes, long long n_jobs, long long overhead,
                                      long long least, NodeOf node_of, Visit visit) {
  const auto cost_of = [&](long long id) {
    const long long size = id < 0 ? 0 : size_of(nodes, id);
    return size > 0 ? size + overhead : 0;
  };
  long long total = 0;
  for (long long job = lane_id(); job < n_jobs; job += 32) total += cost_of(node_of(job));
  total = warp_sum(total);
  const long long share = max((total + gridDim.x - 1) / gridDim.x, least + overhead);
  const long long low = blockIdx.x * share, high = min(low + share, total);

  long long passed = 0;
  for (long long first = 0; first < n_jobs && passed < high && low < high; first += 32) {
    const long long id = first + lane_id() < n_jobs ? node_of(first + lane_id()) : -1;
    const long long cost = cost_of(id), stop = passed + warp_prefix_sum(cost);
    const long long start = stop - cost + overhead;
    const long long from = max(low, start) - start, to = min(high, stop) - start;
    for (unsigned lanes = __ballot_sync(ALL_LANES, from < to); lanes != 0; lanes &= lanes - 1) {
      const int lane = __ffs(lanes) - 1;
      const long long node = __shfl_sync(ALL_LANES, id, lane);
      const long long begin = nodes[node * N_FIELDS + BEGIN];
      visit(first + lane, node, begin + __shfl_sync(ALL_LANES, from, lane),
            begin + __shfl_sync(ALL_LANES, to, lane));
    }
    passed = __shfl_sync(ALL_LANES, stop, 31);
  }
}
