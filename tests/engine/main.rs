//! The engine, driven through `monitor replay`.

mod actions;
mod expressions;
#[path = "../support/folder.rs"]
mod folder;
mod patterns;
mod reports;
mod scale;
mod slicing;
mod support;
