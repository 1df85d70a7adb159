// Orders the levels among a node's items, as in ops/level_rows.py. The items are counted or sorted
// by code once. Each channel then sorts only the levels, and a scan reads the items through them.

// A level's sums include those of all earlier levels.
struct Level {
  long long weight, amount;
  int code, end;  // of its items
};

// In the block's workspace. A level is known by its number in order of code.
struct LevelOrder {
  Level* listed;
  double* means;  // by rank, which is the place less 1
  int* ranked;    // the level of each rank
  int* spare;
  int size = 0;

  __device__ LevelOrder(long long* words, long long most)
      : listed((Level*)words),
        means((double*)(listed + most)),
        ranked((int*)(means + most)),
        spare(ranked + most) {}

  // Lists the levels, with their amounts in `column`.
  template <class Items>
  __device__ void list(const Items& items, const Outputs& outputs, int column) {
    int output = 0;
    while (FIRST_CHANNEL + outputs.channels[output + 1] <= column) ++output;
    long long n_levels = 0, weights = 0, amounts = 0;
    for (int first = items.n_missing_items; first < items.n_items; first += blockDim.x) {
      const int at = first + threadIdx.x;
      const Item item = items.item(at, items.n_items);
      const long long number = running_sum(item.ends_code, &n_levels) - 1;
      const long long weight = running_sum(item.weight, &weights);
      const long long amount = running_sum(items.amounts(item, output)(column), &amounts);
      if (item.ends_code) listed[number] = {weight, amount, item.code, at + 1};
    }
    size = block_max(n_levels);
    __syncthreads();
  }

  // A bitonic sort. Every exchange puts the lesser first, so the size need be no power of two.
  __device__ void sort() const {
    for (int level = threadIdx.x; level < size; level += blockDim.x) {
      const Level own = listed[level], before = level ? listed[level - 1] : Level{};
      means[level] = level_mean(own.amount - before.amount, own.weight - before.weight);
      ranked[level] = level;
    }
    for (unsigned run = 1; run < size; run *= 2) {
      for (unsigned step = run; step > 0; step /= 2) {
        __syncthreads();
        for (unsigned pair = threadIdx.x;; pair += blockDim.x) {
          const unsigned low = 2 * pair - (pair & (step - 1));
          const unsigned high = step == run ? low ^ (2 * run - 1) : low + step;
          if (low >= size) break;
          if (high >= size) continue;
          const double mean = means[low], other_mean = means[high];
          const int level = ranked[low], other = ranked[high];
          if (comes_before(mean, level, other_mean, other)) continue;
          means[low] = other_mean, means[high] = mean, ranked[low] = other, ranked[high] = level;
        }
      }
    }
    __syncthreads();
  }

  // Overwrites `spare` with where each rank's rows would end, were they in that order. A scan
  // passes a barrier before it reads them.
  __device__ void find_ends(int n_missing) const {
    long long n_rows = n_missing;
    for (int first = 0; first < size; first += blockDim.x) {
      const int rank = first + threadIdx.x, level = rank < size ? ranked[rank] : 0;
      const int length = listed[level].end - (level ? listed[level - 1].end : n_missing);
      const long long end = running_sum(length, &n_rows);
      if (rank < size) spare[rank] = end;
    }
  }

  // Overwrites `spare` with each level's place.
  __device__ void find_places() const {
    for (int rank = threadIdx.x; rank < size; rank += blockDim.x) spare[ranked[rank]] = rank + 1;
    __syncthreads();
  }
};
static_assert(sizeof(Level) + 16 == 8 * LEVEL_WORDS, "split_rows.py makes room for these");

// The items in the order of their levels, with places for codes. Missing values stay first.
template <class Items>
struct PlacedItems {
  static constexpr bool ARE_ROWS = Items::ARE_ROWS;
  const Items& items;
  const LevelOrder& levels;
  int n_items, n_missing_items;

  __device__ PlacedItems(const Items& by_code, const LevelOrder& sorted)
      : items(by_code),
        levels(sorted),
        n_items(ARE_ROWS ? by_code.n_items : by_code.n_missing_items + sorted.size),
        n_missing_items(by_code.n_missing_items) {
    if (ARE_ROWS) levels.find_ends(n_missing_items);
  }

  __device__ Item item(int at, int end) const {
    if (at >= end) return {};
    int source = at, place = MISSING_CODE;
    if (at >= n_missing_items) {
      int rank = ARE_ROWS ? 0 : at - n_missing_items;
      for (int span = levels.size; ARE_ROWS && span > 1; span -= span / 2) {
        if (levels.spare[rank + span / 2 - 1] <= at) rank += span / 2;
      }
      source = levels.listed[levels.ranked[rank]].end - (ARE_ROWS ? levels.spare[rank] - at : 1);
      place = rank + 1;
    }
    Item found = items.item(source, items.n_items);
    found.code = place;
    return found;
  }

  __device__ auto amounts(Item item, int output) const { return items.amounts(item, output); }
};

// As scan_items, but the best cut in any channel's order. Its column is the choice's high half.
template <class Items>
__device__ inline Cut scan_subsets(const Items& items, const Outputs& outputs, Limits limits,
                                   Sums sums, bool has_total, LevelOrder levels) {
  if (!has_total) add_up(items, items.n_items, outputs, sums.total);
  __syncthreads();
  Cut best = {NO_GAIN, 0};
  long long first_class = 0;  // its weight
  for (int column = FIRST_CHANNEL; column < outputs.n_columns; ++column) {
    if (outputs.labelled) {
      // A class with no rows orders nothing, and the second of two only reverses the first.
      const long long own = sums.total[column];
      if (own == 0 || (outputs.n_outputs == 1 && first_class + own == sums.total[WEIGHT])) continue;
      if (first_class == 0) first_class = own;
    }
    sums.clear(outputs.n_columns, true);
    levels.list(items, outputs, column);
    levels.sort();
    const Cut cut = scan_items(PlacedItems<Items>(items, levels), outputs, limits, sums, true);
    if (cut.gain > best.gain) best = {cut.gain, (long long)column << 32 | cut.choice};
  }
  __syncthreads();  // the next node overwrites the total
  return best;
}

// Writes a set with a word for each block among `n_listed` rising codes. The thread that has a
// block's first code gathers its members.
template <class CodeAt, class IsMember>
__device__ inline void write_set(long long* set, int n_listed, CodeAt code_at, IsMember is_member) {
  const auto block_at = [&](int at) {
    return at >= 0 && at < n_listed ? code_at(at) >> BLOCK_BITS : -1;
  };
  long long n_words = 0;
  for (int first = 0; first < n_listed; first += blockDim.x) {
    int at = first + threadIdx.x;
    const long long block = block_at(at);
    const bool opens = block > block_at(at - 1);
    const long long number = running_sum(opens, &n_words);
    if (!opens) continue;
    long long word = block << 32;
    for (; block_at(at) == block; ++at)
      word |= (long long)is_member(at) << (code_at(at) & BLOCK_MASK);
    set[number] = word;
  }
  if (threadIdx.x == 0) set[0] = n_words;
}
