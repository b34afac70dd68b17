//! Which functions a name covers, beyond those that have just that name.
//!
//! - `full_names` completes a shortened name, and picks an overload.
//! - `overrides` finds the implementations of a C++ virtual method, with `hierarchy`, which tells what a class derives
//!   from. `interfaces` finds those of a Go interface's method.
//! - `parameter_names` lets the implementations of a method share the names of their parameters.
//! - `async_bodies` finds the body of a Rust `async fn`, and `definition` joins what several searches found.
//!
//! Each search ends in a set of symbols and DWARF entries, whose sites are then found like those of any function.

mod async_bodies;
mod definition;
mod full_names;
mod hierarchy;
mod interfaces;
mod overrides;
mod parameter_names;

use anyhow::Result;

use self::async_bodies::polls;
pub use self::async_bodies::{POLL_PARAMETERS, async_arguments, async_name};
pub use self::full_names::{Candidate, Meaning, candidates, meaning};
use self::interfaces::implementations;
pub use self::overrides::overrides;
use self::overrides::virtual_methods;
pub use self::parameter_names::share_parameter_names;
use super::function::{function_dies, sites_of_functions};
use crate::target::symbols::Definition;
use crate::target::symbols::dwarf::Language;
use crate::target::symbols::module::Module;
use crate::target::symbols::names::NamePattern;

/// Finds the instructions to probe for every function of `module` that `name` covers. The overrides of a virtual method
/// may be in any module, so they are left to [`overrides()`].
pub fn find_function(module: &Module, name: &str) -> Result<Definition> {
    let pattern = NamePattern::new(name);
    let dies = function_dies(module, &pattern)?;
    let mut definition = sites_of_functions(module, &pattern, &dies)?;
    if !pattern.excludes_implementations {
        definition.virtual_methods = virtual_methods(module, &pattern, &dies)?;
    }
    if !definition.sites.is_empty() {
        // Rust's symbols name the trait, so its implementations have been found by their names.
        let is_rust = dies.iter().any(|die| die.unit.language == Language::Rust);
        let has_several = definition.sites.windows(2).any(|pair| pair[0].function != pair[1].function);
        return Ok(if is_rust && has_several { of_one_method(definition) } else { definition });
    }
    definition.merge(polls(module, &pattern)?);
    let methods = implementations(module, &pattern)?;
    if !methods.is_empty() {
        let pattern = pattern.among(methods);
        definition.merge(sites_of_functions(module, &pattern, &function_dies(module, &pattern)?)?);
    }
    Ok(of_one_method(definition))
}

/// Completes `definition`, whose functions implement one method.
fn of_one_method(mut definition: Definition) -> Definition {
    share_parameter_names(&mut definition.sites, None);
    definition.confine_folding();
    definition
}
