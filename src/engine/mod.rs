//! Slicing and code generation: a property goes in, and step functions come out.
