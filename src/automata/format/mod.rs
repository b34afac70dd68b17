//! Automata as files and pictures: `aut` and `dot` are read and written, and `svg` is drawn. A `diagram` describes a
//! picture in a way that both `dot` and `svg` can write.

pub mod aut;
pub mod diagram;
pub mod dot;
pub mod svg;
