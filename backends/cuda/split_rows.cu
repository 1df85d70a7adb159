// Nodes are listed by size, in tiers. Each tier gets blocks as wide as suits it, which take jobs
// until none is left. split_rows.py sets the tiers and shares out the memory.

// That of the next open place, or LARGEST if there is none.
template <class IsOpen>
__device__ inline long long turn_after(long long last, long long key, int n_features,
                                       IsOpen is_open) {
  long long next = LARGEST;
  for (int place = lane_id(); place < n_features; place += 32) {
    const long long turn = turn_of(key, place);
    if (turn > last && turn < next && is_open(turn)) next = turn;
  }
  return warp_min(next);
}

// One thread a node: overwrites its fields from GAIN on with no split, and if it is large enough
// adds it to its tier's line of `lists` [tiers, nodes]. The caller has zeroed `lengths` [tiers].
extern "C" __global__ void list_nodes(long long* nodes, long long first_node, long long n_nodes,
                                      long long min_split, long long* lengths, long long* lists) {
  const long long index = (long long)blockIdx.x * blockDim.x + threadIdx.x, id = first_node + index;
  if (index >= n_nodes) return;
  for (int field = GAIN; field < N_FIELDS; ++field) {
    nodes[id * N_FIELDS + field] = field == GAIN ? NO_GAIN : 0;
  }
  if (size_of(nodes, id) < min_split) return;
  int tier = 0;
  while (size_of(nodes, id) > FIRST_TIER_ROWS << tier * TIER_BITS && tier + 1 < N_TIERS) ++tier;
  lists[tier * n_nodes + add_global(lengths + tier, 1)] = id;
}

// One block a job; the caller has zeroed `ticket`. A tier takes two launches.
//
// If it has too few nodes to occupy `n_jobs_wanted` blocks, the first launch deals each node's
// drawn features into parts, and overwrites `by_part` with each part's best. In the `last` a job is
// a whole node: it merges the parts or else searches alone, draws on, and writes the node's split.
//
// A block's workspace has `n_words`: in `workspaces`, or after its tallies if `in_shared`.
// Its room for `most_levels` is likewise in `level_spaces`, or last in shared memory.
extern "C" __global__ void __launch_bounds__(512)
    search_nodes(const void* by_feature, long long code_bytes, long long n_rows,
                 const long long* offsets, const double* lowest, const double* highest,
                 const unsigned char* categorical, const double* weights, long long weight_bits,
                 const double* values, long long values_per_tree, const long long* channels,
                 long long n_outputs, long long n_channels, long long labelled, long long centred,
                 const long long* features, long long n_features, long long n_drawn,
                 long long random, long long min_leaf, long long min_split, long long* nodes,
                 const int* all_rows, const double* limits, long long* sets,
                 const long long* traits, const long long* paths, long long n_group_words,
                 long long closes, long long n_table_features, const long long* list,
                 const long long* length, long long n_jobs_wanted, void* by_part,
                 long long* workspaces, long long n_words, long long in_shared, long long n_tallies,
                 long long* level_spaces, long long most_levels, long long levels_in_shared,
                 long long last, long long* ticket) {
  extern __shared__ __align__(8) unsigned shared_words[];
  const int n_parts = max(1LL, min(n_drawn, n_jobs_wanted / max(*length, 1LL)));
  if (!last && n_parts == 1) return;
  const int n_columns = FIRST_CHANNEL + n_channels, jobs_per_node = last ? 1 : n_parts;
  const Outputs outputs = {channels, (int)n_outputs, n_columns, n_rows, !!labelled, !!centred};
  long long* words =
      in_shared ? (long long*)(shared_words + n_tallies) : workspaces + blockIdx.x * n_words;
  double* centres = (double*)(words + 3 * n_columns);
  long long* entries = words + 3 * n_columns + n_outputs;
  long long* level_words = levels_in_shared
                               ? (long long*)(shared_words + n_tallies) + in_shared * n_words
                               : level_spaces + blockIdx.x * most_levels * LEVEL_WORDS;
  const Workspace space = {{words, words + n_columns, words + 2 * n_columns},
                           entries,
                           entries + (words + n_words - entries) / 2,
                           shared_words,
                           (int)n_tallies,
                           {level_words, most_levels}};
  const Constraints rules = {traits, paths, n_table_features, n_group_words, CONFINES, closes};

  for (;;) {
    const long long job = block_max(threadIdx.x == 0 ? add_global(ticket, 1) : 0);
    if (job >= *length * jobs_per_node) return;
    const long long id = list[job / jobs_per_node];
    long long* node = nodes + id * N_FIELDS;
    const long long tree = node[TREE], key = node[KEY];
    NodeRows rows = {outputs,
                     Members(all_rows, node, n_rows, node[BEGIN]),
                     (int)(node[END] - node[BEGIN]),
                     weights + tree * n_rows,
                     values + tree * values_per_tree,
                     centres};
    rows.measure(weight_bits);
    if (!rows.impure || rows.count < min_split) continue;
    const double* own = limits + tree * N_LIMITS;
    Limits in_steps = {l2_steps(own[L2], rows.weight_scale), own[MIN_WEIGHT] * rows.weight_scale,
                       min_leaf};
    const auto column_at = [&](long long turn) {
      return features[tree * n_features + place_of(turn)];
    };
    const auto is_open = [&](long long turn) {
      return !closes || rules.is_open(id, tree, column_at(turn));
    };
    const auto feature_in = [&](long long column) {
      const long long start = offsets[column];
      return Feature{{by_feature, code_bytes},
                     column * n_rows,
                     lowest + start,
                     highest + start,
                     HAS_LEVELS && categorical[column]};
    };

    Split best = {NO_GAIN, 0, 0, 0};
    const bool merges = last && n_parts > 1;
    for (int part = 0; merges && part < n_parts; ++part) {
      const Split found = ((const Split*)by_part)[job * n_parts + part];
      if (found.beats(best)) best = found;
    }
    bool has_total = false;
    long long turn = -1;
    const int part = job % jobs_per_node, n_turns = last ? n_features : n_drawn;
    for (int at = 0; at < n_turns; ++at) {
      if (best.gain != NO_GAIN && (merges || at >= n_drawn)) break;
      // If all are drawn, their order does not matter.
      turn = n_drawn == n_features ? turn_of(key, at) : turn_after(turn, key, n_features, is_open);
      if (turn == LARGEST) break;
      if (!is_open(turn)) continue;
      if (at < n_drawn && (merges || at % jobs_per_node != part)) continue;
      if (CONFINES) in_steps.fence = rows.in_steps(rules.fence(id, column_at(turn), own));
      const Split found =
          try_feature(rows, feature_in(column_at(turn)), turn, random, in_steps, space, has_total);
      if (found.beats(best)) best = found;
    }
    if (!last) {
      if (threadIdx.x == 0) ((Split*)by_part)[job] = best;
      continue;
    }

    const long long gain =
        tree_gain(best.gain, rows.weight_scale, rows.value_scale, DEGREE, own[MIN_GAIN]);
    if (gain == NO_GAIN) continue;
    const long long column = column_at(best.turn);
    if (threadIdx.x == 0) {
      node[GAIN] = gain, node[FEATURE] = column, node[MISSING_LEFT] = best.choice % 2;
    }
    const Feature chosen = feature_in(column);
    if (chosen.has_levels) {
      store_subset(rows, chosen, best, random, space, node, sets);
    } else {
      place_threshold(rows, chosen, best, random, node);
    }
  }
}
