//! Writes a type as its language does, with its namespaces, qualifiers and tag: `const struct job *`.

use anyhow::{Result, ensure};

use crate::target::symbols::dwarf::{DEEPEST, Die, Language};

/// The template arguments that the standard libraries supply by default, and that programmers therefore do not write.
const DEFAULT_ARGUMENTS: [&str; 8] = [
    ", std::char_traits<",
    ", std::allocator<",
    ", std::default_delete<",
    ", std::less<",
    ", std::hash<",
    ", std::equal_to<",
    ", alloc::alloc::Global",
    ", std::hash::random::RandomState",
];
/// The depth of nesting below which the parameters of a function's type are written out.
const DEEPEST_PARAMETERS: usize = 4;

pub fn spelling(type_: &Die) -> Result<String> {
    Ok(without_defaults(&spell(type_, 0)?))
}

fn spell(type_: &Die, depth: usize) -> Result<String> {
    ensure!(depth < DEEPEST, "a type is defined as itself");
    let target = type_.type_()?;
    let of = |target: Option<&Die>| target.map_or(Ok("void".to_owned()), |target| spell(target, depth + 1));
    let target_is = |tag| target.as_ref().is_some_and(|target| target.tag() == tag);
    let keyword = match type_.tag() {
        gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type => "struct",
        gimli::DW_TAG_union_type => "union",
        gimli::DW_TAG_enumeration_type => "enum",
        _ => "",
    };
    Ok(match (type_.name()?, type_.tag()) {
        // A generic function of Go has a typedef for each type that depends on its type arguments.
        (Some(name), _) if name.starts_with(".param") => of(target.as_ref())?,
        // A class's own typedef, such as `reference` or `size_type`, says less than what it stands for.
        _ if type_.is_local_typedef()? => of(target.as_ref())?,
        (Some(name), _) if type_.unit.is_plain_c && !keyword.is_empty() => format!("{keyword} {name}"),
        (Some(_), _) => type_.qualified_name()?,
        (None, _) if !keyword.is_empty() => match (type_.declared_in()?, type_.name_position()?.line) {
            (Some(file), Some(line)) => {
                format!("unnamed {keyword} at {}:{line}", file.rsplit('/').next().unwrap_or(file))
            }
            _ => format!("unnamed {keyword}"),
        },
        (None, gimli::DW_TAG_pointer_type) if target_is(gimli::DW_TAG_subroutine_type) => of(target.as_ref())?,
        (None, gimli::DW_TAG_pointer_type) if type_.unit.language == Language::Rust => {
            format!("*const {}", of(target.as_ref())?)
        }
        (None, gimli::DW_TAG_pointer_type) => format!("{} *", of(target.as_ref())?).replace("* *", "**"),
        (None, gimli::DW_TAG_reference_type) => format!("{} &", of(target.as_ref())?),
        (None, gimli::DW_TAG_rvalue_reference_type) => format!("{} &&", of(target.as_ref())?),
        // That a parameter itself is constant, as `this` is, means nothing to a property.
        (None, gimli::DW_TAG_const_type)
            if [gimli::DW_TAG_pointer_type, gimli::DW_TAG_reference_type, gimli::DW_TAG_array_type]
                .into_iter()
                .all(|tag| !target_is(tag)) =>
        {
            format!("const {}", of(target.as_ref())?)
        }
        (None, gimli::DW_TAG_array_type) => {
            let lengths = type_.dimensions()?.into_iter().map(|length| length.map_or(String::new(), |n| n.to_string()));
            lengths.fold(of(target.as_ref())?, |element, length| match type_.unit.language {
                Language::Rust => format!("[{element}; {length}]"),
                _ => format!("{element}[{length}]"),
            })
        }
        (None, gimli::DW_TAG_subroutine_type) => {
            let mut parameters = Vec::new();
            for parameter in type_.children()? {
                let type_ = parameter.type_()?.filter(|_| depth < DEEPEST_PARAMETERS);
                parameters.push(type_.map_or(Ok("...".to_owned()), |type_| spell(&type_, depth + 1))?);
            }
            format!("{} (*)({})", of(target.as_ref())?, parameters.join(", "))
        }
        (None, _) => of(target.as_ref())?,
    })
}

fn without_defaults(name: &str) -> String {
    if !name.contains("::") {
        return name.to_owned();
    }
    let mut name = name.replace("::__cxx11::", "::").replace("::__1::", "::");
    for argument in DEFAULT_ARGUMENTS {
        while let Some(start) = name.find(argument) {
            let rest = start + argument.len();
            let end = if argument.ends_with('<') { rest + closing_bracket(&name[rest..]) } else { rest };
            name.replace_range(start..end, "");
        }
    }
    name.replace(" >", ">").replace("std::basic_string<char>", "std::string")
}

/// The length of `text` up to and including the `>` that closes a bracket which was opened before it.
fn closing_bracket(text: &str) -> usize {
    let mut depth = 1;
    let end = text.bytes().position(|byte| {
        depth += i32::from(byte == b'<') - i32::from(byte == b'>');
        depth == 0
    });
    end.map_or(text.len(), |end| end + 1)
}
