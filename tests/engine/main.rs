//! The engine, driven through `monitor replay`.

mod actions;
mod expressions;
mod orders;
mod patterns;
mod reports;
mod rules;
mod scale;
mod slicing;
mod support;
mod time;
