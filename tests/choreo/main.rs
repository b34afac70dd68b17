//! Automata, written choreographies, and `monitor choreo`.

mod automata;
mod command;
mod compose;
mod contract;
mod dot;
