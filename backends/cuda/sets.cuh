// Sets of levels or codes, in the form that layout.SET_BITS describes.

__device__ inline bool is_set(long long threshold) {
  return HAS_LEVELS && (threshold & SET_BITS) == SET_BITS;
}

// 1 if `member` goes right at a split whose `threshold` points into `sets`.
__device__ inline long long side_by_set(const long long* sets, long long threshold,
                                        long long member, long long missing_left) {
  const long long* words = sets + (threshold - SET_BITS) + 1;
  // A block's word lies no later than its number, and right there if the set has no gaps.
  const int block = member >> BLOCK_BITS;
  int size = min(block + 1, (int)words[-1]);
  long long word = words[size - 1];
  if (word >> 32 > block) {
    for (; size > 1; size -= size / 2) {
      if (words[size / 2] >> 32 <= block) words += size / 2;
    }
    word = *words;
  }
  return set_side(word, member, missing_left);
}
