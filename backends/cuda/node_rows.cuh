// A node's rows as integer statistics, as in ops/node_rows.py, and two ways to list them by code.

// The columns of a node's sums. The channels follow them.
constexpr int COUNT = 0, WEIGHT = 1, FIRST_CHANNEL = 2;

struct Outputs {
  const long long* channels;
  int n_outputs, n_columns;
  long long n_rows;
  bool labelled, centred;
};

struct NodeRows {
  Outputs outputs;
  Members members;
  int size;
  const double *weights, *values;  // of the node's tree
  double* centres;                 // [outputs], in the block's workspace
  int count = 0;                   // of the rows of positive weight
  bool impure = false;
  double weight_scale = 1, value_scale = 1;
  double last_centre = 0;  // what is taken off the last output's values

  // Sets the fields from `centres` on. Other threads may read the centres after a barrier.
  __device__ void measure(long long weight_bits) {
    long long n_used = 0, peak = 0, reach = 0;
    for (int output = 0; output < outputs.n_outputs; ++output) {
      Range range;
      for (int at = threadIdx.x; at < size; at += blockDim.x) {
        const int row = members[at];
        const double weight = weights[row], own = value(row, output);
        if (!(weight > 0)) continue;
        range.show(own);
        n_used += output == 0, peak = max(peak, __double_as_longlong(weight));
      }
      const auto [least, greatest] = range.over_block();
      const double centre = centre_of(least, greatest, outputs.centred);
      impure |= least < greatest;
      reach = max(reach, reach_of(least, greatest, centre));
      if (threadIdx.x == 0) centres[output] = centre;
      if (!outputs.labelled) last_centre = centre;
    }
    if (!impure) return;
    count = block_sum(n_used);
    weight_scale = scale_for(block_max(peak), weight_bits);
    if (!outputs.labelled) value_scale = value_scale_of(reach);
  }

  __device__ Fence in_steps(Fence fence) const {
    return {true, l1_steps(fence.l1, weight_scale, value_scale),
            bound_steps(fence.lower, last_centre, value_scale),
            bound_steps(fence.upper, last_centre, value_scale), fence.sign};
  }

  __device__ bool is_used(int row) const { return count == size || weights[row] > 0; }
  __device__ long long steps(int row) const { return weight_steps(weights[row], weight_scale); }
  __device__ double value(int row, int output) const {
    return values[output * outputs.n_rows + row];
  }

  struct Share {
    int column;
    long long amount;
  };

  // The one channel of an output to which a row adds, and how much.
  __device__ Share share(int row, long long weight, int output) const {
    const double own = value(row, output);
    if (outputs.labelled) return {FIRST_CHANNEL + (int)own, weight};
    return {FIRST_CHANNEL + output, value_steps(own, centres[output], value_scale, weight)};
  }
};

// What one thread holds of a list in order of code: a row, a bin, or past the end nothing.
struct Item {
  int index, code;
  long long count, weight;
  bool ends_code;
};

// The items are the node's rows of positive weight.
struct SortedRows {
  static constexpr bool ARE_ROWS = true;
  const NodeRows& rows;
  const long long* entries;
  int n_items, n_missing_items;

  __device__ Item item(int at, int end) const {
    if (at >= end) return {};
    const int row = row_of(entries[at]), code = code_of(entries[at]);
    return {row, code, 1, rows.steps(row), at + 1 == n_items || code_of(entries[at + 1]) != code};
  }

  // A function from the columns of an output's channels to the item's amounts in them.
  __device__ auto amounts(Item item, int output) const {
    const auto share = item.count ? rows.share(item.index, item.weight, output) : NodeRows::Share{};
    return [=](int column) { return column == share.column ? share.amount : 0; };
  }
};

// The items are bins, in shared memory [halves, codes, columns, copies].
struct CountedRows {
  static constexpr bool ARE_ROWS = false;
  unsigned* words;
  int n_items, n_missing_items, n_columns, n_copies;

  __device__ int n_cells() const { return n_items * n_columns * n_copies; }

  // Overwrites the bins, and skips entries of later codes. Lanes spread over the copies, since
  // atomics on one word take turns.
  __device__ void fill(const NodeRows& rows, const long long* entries) const {
    clear_words(words, 2 * n_cells());
    for (int at = threadIdx.x; at < rows.size; at += blockDim.x) {
      const int row = row_of(entries[at]), code = code_of(entries[at]);
      if (code >= n_items) continue;
      const auto add = [&](int column, long long amount) {
        unsigned* low = cell(code, column) + (lane_id() & (n_copies - 1));
        add_shared(low, low + n_cells(), amount);
      };
      const long long weight = rows.steps(row);
      add(COUNT, 1), add(WEIGHT, weight);
      for (int output = 0; output < rows.outputs.n_outputs; ++output) {
        const auto share = rows.share(row, weight, output);
        add(share.column, share.amount);
      }
    }
    __syncthreads();
  }

  __device__ unsigned* cell(int code, int column) const {
    return words + (code * n_columns + column) * n_copies;
  }

  __device__ long long sum(int code, int column) const {
    const unsigned* low = cell(code, column);
    long long total = 0;
    for (int i = 0; i < n_copies; ++i) total += join_halves(low[i], low[i + n_cells()]);
    return total;
  }

  __device__ Item item(int code, int end) const {
    const long long count = code < end ? sum(code, COUNT) : 0;
    return count ? Item{code, code, count, sum(code, WEIGHT), true} : Item{};
  }

  __device__ auto amounts(Item item, int) const {
    return [=](int column) { return item.count ? sum(item.index, column) : 0; };
  }
};
