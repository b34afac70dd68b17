//! Patches and trampolines, with the knowledge of x86-64 code in one place.

pub mod frame;
