//! The stock properties against their peers and on recordings, and how names bind in real programs.

mod families;
mod lock_order;
mod names;
mod recordings;
mod signals;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stock/fixtures");
