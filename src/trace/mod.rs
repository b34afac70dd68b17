//! Readers for traces in JSON Lines and CSV.
