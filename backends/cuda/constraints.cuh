// What a node's path allows it, as in ops/constraints.py. A fit with no constraints
// gets a build that has no code for them.

// The last inputs of the formulas in formulas/confining.py, and whether they apply.
struct Fence {
  bool confines;
  double l1, lower, upper;
  long long sign;
};

// The fields of layout.Constraints. Where both flags are 0, the arrays are not read.
struct Constraints {
  const long long *traits, *paths;
  long long n_features, n_words, confines, closes;

  __device__ const long long* path(long long id) const {
    return paths + id * (PATH_GROUPS + n_words);
  }
  __device__ const long long* trait(long long tree, long long feature) const {
    return traits + (tree * n_features + feature) * (TRAIT_GROUPS + n_words);
  }

  __device__ bool is_open(long long id, long long tree, long long feature) const {
    if (!HAS_CONSTRAINTS || !closes) return true;
    long long shared = 0;
    for (int word = 0; word < n_words; ++word) {
      shared |= path(id)[PATH_GROUPS + word] & trait(tree, feature)[TRAIT_GROUPS + word];
    }
    return shared != 0 && fits_path(path(id)[FIRST_FEATURE], path(id)[SECOND_FEATURE], feature);
  }

  // `limits` are those of the node's tree.
  __device__ Fence fence(long long id, long long feature, const double* limits) const {
    if (!HAS_CONSTRAINTS || !confines) return {};
    return {true, limits[L1], __longlong_as_double(path(id)[LOWER]),
            __longlong_as_double(path(id)[UPPER]), trait(0, feature)[SIGN]};
  }
};
