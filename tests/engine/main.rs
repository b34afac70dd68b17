//! The engine, driven through `monitor replay`.

mod actions;
mod expressions;
mod reports;
mod scale;
mod slicing;
mod support;
