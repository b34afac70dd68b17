//! The output of `monitor list`, as text or as JSON.

use std::io::{self, Write};

use crate::base::text::{is_active, printable};
use crate::check::listing::ModuleListing;
use crate::target::symbols::{Declared, Inlining, ListedFunction, ListedGlobal, ListedType, ListedValue};

const NO_DEBUG_INFORMATION: &str = "no debug information";

pub fn write_json(out: &mut impl Write, modules: &[ModuleListing]) -> io::Result<()> {
    #[derive(serde::Serialize)]
    struct Listing<'a> {
        version: u32,
        modules: &'a [ModuleListing],
    }
    let text = serde_json::to_string_pretty(&Listing { version: 1, modules })?;
    // JSON has to escape only the characters below a space, but a terminal acts on some others too.
    let mut written = 0;
    for (at, active) in text.match_indices(|character| character > ' ' && is_active(character)) {
        out.write_all(&text.as_bytes()[written..at])?;
        active.encode_utf16().try_for_each(|unit| write!(out, "\\u{unit:04x}"))?;
        written = at + active.len();
    }
    writeln!(out, "{}", &text[written..])
}

pub fn write_text(out: &mut impl Write, modules: &[ModuleListing]) -> io::Result<()> {
    let mut separator = "";
    for ModuleListing { path, catalogue } in modules {
        let probes = catalogue.probes.iter().map(|probe| format!("usdt {}({})", probe.name, values(&probe.arguments)));
        let sections: [(_, &mut dyn Iterator<Item = String>); 4] = [
            ("Functions", &mut catalogue.functions.iter().map(function)),
            ("Static probes", &mut { probes }),
            ("Globals", &mut catalogue.globals.iter().map(global)),
            ("Types", &mut catalogue.types.iter().flat_map(type_lines)),
        ];
        for (title, lines) in sections {
            for (number, line) in lines.enumerate() {
                if number == 0 {
                    writeln!(out, "{separator}{title} of {}", printable(&path.to_string_lossy()))?;
                    separator = "\n";
                }
                writeln!(out, "  {}", printable(&line))?;
            }
        }
    }
    Ok(())
}

fn value(value: &ListedValue) -> String {
    format!("{}: {}", value.name, value.type_name)
}

fn values(values: &[ListedValue]) -> String {
    Vec::from_iter(values.iter().map(value)).join(", ")
}

/// `text`, with the `remarks` and the place of its declaration in a comment.
fn remarked(text: String, remarks: &[Option<&str>], declared: &Declared) -> String {
    let file = declared.file.as_deref().and_then(|path| path.rsplit('/').next()).filter(|file| !file.is_empty());
    let place = file.map(|file| declared.line.map_or(file.to_owned(), |line| format!("{file}:{line}")));
    let remarks = Vec::from_iter(remarks.iter().copied().chain([place.as_deref()]).flatten());
    if remarks.is_empty() { text } else { format!("{text}  # {}", remarks.join(", ")) }
}

fn function(function: &ListedFunction) -> String {
    let signature = &function.signature;
    let more = match (signature.variadic, signature.parameters.is_empty()) {
        (false, _) => "",
        (true, true) => "...",
        (true, false) => ", ...",
    };
    let results = match signature.results.as_slice() {
        [] => String::new(),
        [only] if only.name == "ret" => format!(" -> {}", only.type_name),
        several => format!(" -> ({})", values(several)),
    };
    let inlined = match function.inlined {
        Inlining::Never => None,
        Inlining::Sometimes => Some("inlined in places"),
        Inlining::Always => Some("inlined everywhere"),
    };
    let text = format!("{}({}{more}){results}", function.name, values(&signature.parameters));
    let overload = function.overload.as_ref().map(|name| format!("overload {name}"));
    let undescribed = (!signature.debug_information).then_some(NO_DEBUG_INFORMATION);
    remarked(text, &[overload.as_deref(), function.dispatch.remark(), inlined, undescribed], &function.declared)
}

fn global(global: &ListedGlobal) -> String {
    let only_in = global.only_in.as_ref().map(|unit| format!("only at the events of {unit}"));
    match &global.type_name {
        Some(type_name) => remarked(format!("{}: {type_name}", global.name), &[only_in.as_deref()], &global.declared),
        None => remarked(global.name.clone(), &[Some(NO_DEBUG_INFORMATION)], &global.declared),
    }
}

fn type_lines(type_: &ListedType) -> impl Iterator<Item = String> {
    let fields = type_.fields.iter().map(|field| format!("  {}", value(field)));
    let constants = type_.constants.iter().map(|constant| format!("  {} = {}", constant.name, constant.value));
    let title = type_.typedef_of.as_ref().map_or(type_.name.clone(), |target| format!("{} = {target}", type_.name));
    let variants = type_.variants.iter().map(|variant| format!("  is {variant}"));
    [title].into_iter().chain(variants).chain(fields).chain(constants)
}
