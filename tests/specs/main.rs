//! Specs, quantifiers, invariants and contracts.

mod compiled;
