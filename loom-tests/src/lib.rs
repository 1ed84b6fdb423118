//! Loom models of the engine's own code. `scripts/loom.sh` runs them.
