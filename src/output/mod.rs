//! What people and their tools see: reports, diagrams and the live view.

pub mod graph;
pub mod report;
pub mod view;
