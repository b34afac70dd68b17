//! The types in casts, and the types of the program that an event's parameter can be given.

use super::Scope;
use crate::lang::ir::{CastType, TypeName};
use crate::lang::parse::{Pair, Parsed, Rule, child, span};

/// The type of the `cast`.
pub(super) fn written_type(scope: &Scope, cast: &Pair) -> Parsed<CastType> {
    let Some(integer) = child(cast, Rule::integer_type) else {
        return Ok(pointer_type(cast).expect("the grammar gives a cast one of the two"));
    };
    Ok(CastType::Integer(match scope.type_name(span(&integer))? {
        TypeName::Int => TypeName::Sized { bytes: 4, signed: true },
        sized => sized,
    }))
}

/// The pointer type that the cast or the parameter `pair` names, if it names one.
pub fn pointer_type(pair: &Pair) -> Option<CastType> {
    let written = child(pair, Rule::pointer_type).or_else(|| child(pair, Rule::star_first))?.as_str();
    let name = written.trim_matches(['*', '&', ' ']);
    let is_part_of_name = |word: &&str| !["", "const", "volatile", "mut"].contains(word);
    // Qualifiers make no difference to a read, except among a template's arguments, where they are part of the name.
    let (plain, arguments) = name.split_at(name.find('<').unwrap_or(name.len()));
    let pointee = Vec::from_iter(plain.split(' ').filter(is_part_of_name)).join(" ") + arguments;
    let stars = written.matches(['*', '&']).count() - name.matches(['*', '&']).count();
    Some(CastType::Pointer { pointee, stars })
}
