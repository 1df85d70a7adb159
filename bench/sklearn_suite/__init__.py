"""scikit-learn's own tests, run from its installed package against gpuboost's classes."""
