//! `while reachable`, and the stock property `leaks`.

mod agreement;
mod detach;
mod form;
mod graph;
