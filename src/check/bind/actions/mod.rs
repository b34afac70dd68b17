//! The actions that need more than their expressions resolved: `set` in `store`, and those of an `acyclic` property in
//! `order`.

pub(super) mod order;
pub(super) mod store;
