//! Rust's own calling convention, from `adjust_for_rust_abi` in rustc's `rustc_target/src/callconv`.
//!
//! It is not specified, so each rule is applied only to the releases that are known to have it. `representation`
//! reduces a type to what the convention asks about it.

mod representation;

use anyhow::Result;

use self::representation::{Form, LARGEST_PAIR, Primitive, Representation, may_have_repr};
use super::layout::Class;
use super::{Allocator, Part, Passing, assemble, locate_all};
use crate::target::arch::register::RAX;
use crate::target::symbols::dwarf::{Die, variants};
use crate::target::symbols::{Convention, Location, Operator, Term};

/// The `N` of rustc 1.N, or zero for any other compiler.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Release(u32);

impl Release {
    /// The oldest release that these rules have been compared with. Some before it passed 16 bytes of memory by value.
    const OLDEST: Release = Release(63);
    const ALIGNS_128_BITS: Release = Release(77);
    /// From here on, an enum is a pair even if its payloads mix signed integers, unsigned ones and pointers.
    const MIXES_INTEGERS: Release = Release(78);
    /// From here on, a pair of more than 16 bytes is returned in memory. Before, that was for LLVM to decide.
    const RETURNS_TWO_WORDS: Release = Release(84);

    fn of(function: &Die) -> Release {
        let version = function.unit.producer.split_once("LLVM (rustc version 1.").map_or("", |(_, version)| version);
        Release(version.split('.').next().and_then(|minor| minor.parse().ok()).unwrap_or(0))
    }

    fn alignment_of_scalar(self, size: u64) -> u64 {
        size.clamp(1, if self >= Release::ALIGNS_128_BITS { 16 } else { 8 })
    }
}

/// How a value is passed: split into byte ranges that are each passed like a scalar, or by reference.
#[derive(PartialEq, Eq)]
enum Mode {
    Direct(Vec<Part>),
    Indirect,
}

/// How a value of this `form` and `size` is passed, or `None` if that is not certain.
fn mode(form: &Form, size: u64, release: Release, is_result: bool) -> Option<Mode> {
    let word = |offset, size| Part { offset, size, class: Class::Integer };
    let scalars = match (form, size) {
        _ if size > LARGEST_PAIR || size > 16 && is_result && release >= Release::RETURNS_TWO_WORDS => {
            return Some(Mode::Indirect);
        }
        (Form::Unknown, _) => return None,
        (Form::Memory, ..=8) => return Some(Mode::Direct(vec![word(0, size)])),
        (Form::Memory, _) => return (size > 16 || release >= Release::OLDEST).then_some(Mode::Indirect),
        (Form::Scalars(scalars), _) => scalars,
    };
    let parts = scalars.iter().map(|scalar| {
        let class = if scalar.primitive == Primitive::Float { Class::Float } else { Class::Integer };
        Part { offset: scalar.offset, size: scalar.size, class }
    });
    match Vec::from_iter(parts) {
        parts if parts.iter().all(|part| part.size <= 8) => Some(Mode::Direct(parts)),
        parts if is_result && parts == [word(0, 16)] => Some(Mode::Direct(vec![word(0, 8), word(8, 8)])),
        // Where a 128-bit argument goes when the registers run out depends on the release of LLVM.
        _ => None,
    }
}

/// Whether a function that is `extern "C"` can be expected to return the type of `result`. Rust warns against that for
/// tuples, slices and its library's types, other than single scalars such as `Option<&T>`.
pub fn suits_c(result: &Die) -> Result<bool> {
    let is_scalar = Representation::of(result, Release::of(result))?.scalar().is_some();
    Ok(is_scalar || result.target_definition()?.map_or(Ok(true), |type_| may_have_repr(&type_))?)
}

/// Where Rust's convention puts the `parameters` and the `result` of `function`. If that depends on whether a struct in
/// the result is `#[repr(C)]`, there is a second answer for the rare case that it is.
pub fn passings(function: &Die, parameters: &[Die], result: Option<&Die>) -> Result<(Passing, Option<Passing>)> {
    let release = Release::of(function);
    let parameters = parameters.iter().map(|it| Representation::of(it, release)).collect::<Result<Vec<_>>>()?;
    let Some(result) = result else { return Ok((passing(&parameters, None, release), None)) };
    let usual = Representation::of(result, release)?;
    let in_memory = usual.may_be_memory.then(|| Representation { form: Form::Memory, ..usual.clone() });
    let mut usual = passing(&parameters, Some(&usual), release);
    if let (Some(location), Some(type_)) = (usual.results.first_mut(), result.target_definition()?) {
        mask_truth_values(location, &type_)?;
    }
    Ok((usual, in_memory.map(|result| passing(&parameters, Some(&result), release))))
}

fn passing(parameters: &[Representation], result: Option<&Representation>, release: Release) -> Passing {
    let mut allocator = Allocator::arguments(Convention::SystemV);
    let result = result.map(|result| match mode(&result.form, result.size, release, true)? {
        Mode::Direct(parts) => Allocator::results().registers(&parts, result.size),
        Mode::Indirect => {
            allocator.by_reference();
            Some(Location::Memory(Term::Register(RAX)))
        }
    });
    let parameters = locate_all(parameters, |parameter| {
        let as_form = |form| mode(form, parameter.size, release, false);
        let is_in_doubt = parameter.may_be_memory && as_form(&Form::Memory) != as_form(&parameter.form);
        Some(match as_form(&parameter.form).filter(|_| result != Some(None) && !is_in_doubt)? {
            Mode::Direct(parts) => {
                assemble(parts.iter().map(|part| (*part, allocator.word(part.class))).collect(), parameter.size)
            }
            Mode::Indirect => allocator.by_reference(),
        })
    });
    let results = Vec::from_iter(result.map(|location| location.unwrap_or(Location::OptimisedOut)));
    Passing { parameters, results, argument_area: 0 }
}

/// Clears all but the lowest bit of each byte of a pair at `location` that can only be 0 or 1 in a value of `type_`.
/// LLVM returns such a byte as one bit, and leaves anything in the others.
fn mask_truth_values(location: &mut Location, type_: &Die) -> Result<()> {
    let Location::Pieces(pieces) = location else { return Ok(()) };
    let mut offset = 0;
    for (size, piece) in pieces {
        if let (1, Location::Value(term)) = (*size, piece)
            && variants::valid_values(type_, offset, 1)?.iter().all(|values| *values.end() <= 1)
        {
            *term = term.clone().combine(Operator::And, Term::Constant(1));
        }
        offset += *size;
    }
    Ok(())
}
