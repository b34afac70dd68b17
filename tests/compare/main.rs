//! `monitor compare`, and the solver beneath it.

mod agreement;
mod command;
mod naive;
mod pairs;
