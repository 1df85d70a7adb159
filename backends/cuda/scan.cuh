// A block scores the cuts of one feature, from its items in order of code.
//
// translate.py defines, for each criterion: State, start_state, fold, finish, DEGREE and CONFINES.

struct Limits {
  double l2, min_weight;  // in the node's steps
  long long min_leaf;
  Fence fence;  // in the node's steps too
};

// Each is [columns], in the block's workspace.
struct Sums {
  long long *total, *missing, *carry;

  // Readies them for a scan, once a barrier has passed.
  __device__ void clear(int n_columns, bool has_total) const {
    for (int column = threadIdx.x; column < n_columns; column += blockDim.x) {
      missing[column] = carry[column] = 0;
      if (!has_total) total[column] = 0;
    }
  }
};

// Adds the first `end` items to `sums`.
template <class Items>
__device__ inline void add_up(const Items& items, int end, const Outputs& outputs,
                              long long* sums) {
  const auto add = [&](int column, long long amount) {
    if (!__any_sync(ALL_LANES, amount != 0)) return;
    amount = warp_sum(amount);
    if (lane_id() == 0) add_global(sums + column, amount);
  };
  for (int first = 32 * warp_in_block(); first < end; first += blockDim.x) {
    const Item item = items.item(first + lane_id(), end);
    add(COUNT, item.count), add(WEIGHT, item.weight);
    for (int output = 0, column = FIRST_CHANNEL; output < outputs.n_outputs; ++output) {
      const auto amount_in = items.amounts(item, output);
      for (; column < FIRST_CHANNEL + outputs.channels[output + 1]; ++column) {
        add(column, amount_in(column));
      }
    }
  }
}

struct Cut {
  long long gain, choice;  // the choice is 2 * code + missing_left, and the lowest wins a tie
};

// The best cut, the same in every thread. A thread takes one item of each tile, and holds the
// criterion's state for missing values on the right (side 0) and on the left.
// The caller has zeroed the sums, apart from the total if the node `has_total` already.
template <class Items>
__device__ inline Cut scan_items(const Items& items, const Outputs& outputs, Limits limits,
                                 Sums sums, bool has_total) {
  if (!has_total) add_up(items, items.n_items, outputs, sums.total);
  add_up(items, items.n_missing_items, outputs, sums.missing);
  __syncthreads();
  const long long weight = sums.total[WEIGHT];
  const bool has_missing = sums.missing[COUNT] > 0;
  const auto on_left = [&](int side, int column, long long through) {
    return side ? through : through - sums.missing[column];
  };

  Cut best = {NO_GAIN, LARGEST};
  for (int first = 0; first < items.n_items; first += blockDim.x) {
    const Item item = items.item(first + threadIdx.x, items.n_items);
    const int n_sides = item.ends_code && item.code != MISSING_CODE ? 1 + has_missing : 0;
    const long long count_through =
        Items::ARE_ROWS ? first + threadIdx.x + 1 : running_sum(item.count, sums.carry + COUNT);
    const long long weight_through = running_sum(item.weight, sums.carry + WEIGHT);
    const long long left_weights[2] = {on_left(0, WEIGHT, weight_through), weight_through};
    State states[2] = {start_state(), start_state()};
    long long through = 0;  // in the end, of the last column
    for (int output = 0, column = FIRST_CHANNEL; output < outputs.n_outputs; ++output) {
      const auto amount_in = items.amounts(item, output);
      const int last = FIRST_CHANNEL + outputs.channels[output + 1] - 1;
      for (; column <= last; ++column) {
        const long long total = sums.total[column];
        // Deep nodes lack most classes, and an absent one adds nothing to any criterion.
        if (total == 0 && column != last) continue;
        through = running_sum(amount_in(column), sums.carry + column);
#pragma unroll
        for (int side = 0; side < 2; ++side) {
          if (side >= n_sides) continue;
          states[side] = fold(states[side], on_left(side, column, through), total,
                              left_weights[side], weight, limits.l2, column == last);
        }
      }
    }
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      if (side >= n_sides) continue;
      const long long left = left_weights[side];
      const Fence& fence = limits.fence;
      const int last = outputs.n_columns - 1;
      const double own = finish(states[side], left, weight, limits.l2, on_left(side, last, through),
                                sums.total[last], fence.l1, fence.lower, fence.upper,
                                sign_of_cut(fence.sign, weight_through, weight));
      const long long gain = admit(own, left, weight, on_left(side, COUNT, count_through),
                                   sums.total[COUNT], limits.min_leaf, limits.min_weight);
      const int missing_left = has_missing ? side : left_is_heavier(left, weight);
      if (gain > best.gain) best = {gain, 2LL * item.code + missing_left};
    }
  }
  __syncthreads();  // the next feature overwrites the items and the sums
  const long long gain = block_max(best.gain);
  return {gain, block_min(best.gain == gain ? best.choice : LARGEST)};
}
