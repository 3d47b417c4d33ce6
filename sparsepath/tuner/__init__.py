"""The search: prediction, Optuna, verification, timing, logs and the cache."""
