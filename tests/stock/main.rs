//! How names bind in real programs, and the stock properties on recordings of earlier releases.

mod names;
mod recordings;
