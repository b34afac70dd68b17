//! Automata, written choreographies, and `monitor choreo`.

mod automata;
mod compose;
mod contract;
mod dot;
