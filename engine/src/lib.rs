//! Resurge.
