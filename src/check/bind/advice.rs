//! What to tell a user who has written a name that the program does not have.

use crate::base::diagnostic::Diagnostic;
use crate::check::trace::strace::constants;
use crate::lang::spelling::is_parameter;
use crate::target::symbols::{Convention, Module, Object, Site};

/// What to write for the unknown `name`, if it looks like a common guess.
pub fn meaning_of_unknown(name: &str) -> Option<String> {
    if let Some(value) = constants::value(name.as_bytes()) {
        return Some(format!("the macros of C's headers are not in the program, so declare `const {name} = {value}`"));
    }
    if let Some(position) = name.strip_prefix("arg").and_then(|digits| digits.parse::<u8>().ok()) {
        return Some(format!("an argument's position follows a space: `arg {position}`"));
    }
    match name {
        "elapsed" | "in_handler" | "goroutine" => Some(format!("it is a function, so write `{name}()`")),
        "retval" => Some("the result of an `after` event is `ret`".to_owned()),
        "_" => Some("list only the parameters that the rule needs, as in `arg 1 as path`".to_owned()),
        _ => None,
    }
}

/// How to get debug information for `module`.
pub fn how_to_get_debug_information(module: &Module) -> String {
    let file = module.path().file_name().unwrap_or_default().to_string_lossy();
    if module.is_go() {
        format!("build {file} without -s or -w in -ldflags")
    } else if module.has_rust() {
        format!("build {file} with `debug = true` and no `strip` in its Cargo profile, or with rustc -g")
    } else {
        format!("compile {file} with -g and do not strip it, or install its debug symbols")
    }
}

/// The command that lists what `pattern` matches in `module`.
fn list_command(module: &Module, pattern: &str) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    let path = module.path().strip_prefix(here).unwrap_or(module.path()).to_string_lossy();
    let quoted = |word: &str| shlex::try_quote(word).map_or_else(|_| word.to_owned(), Into::into);
    format!("`monitor list {} {}`", quoted(&path), quoted(pattern))
}

/// The error for `name`, which is neither a parameter nor a variable at `site`, in `module`. `written` is the event's
/// name for the function, unless it is a line's. `error` makes a diagnostic of a message.
pub fn unknown_at_site(
    name: &str,
    site: &Site,
    module: &Module,
    written: Option<&str>,
    error: impl Fn(String) -> Diagnostic,
) -> Diagnostic {
    let function = &site.function;
    let list = list_command(module, written.unwrap_or(function));
    // Where the calling convention does not hold and nothing else is known, the parameters are mere placeholders.
    let is_placeholder = |(own, object): &(String, Object)| own.is_empty() && object.type_id.is_none();
    let is_lost = site.parameters.len() > 1 && site.parameters.iter().all(is_placeholder);
    if !site.described || is_lost {
        let error = error(format!("`{name}` is unknown, because `{function}` has no debug information"));
        let error = error.help(match is_lost {
            true => "its arguments are not in their usual places here, so `arg 0` cannot be read either".to_owned(),
            false => by_position("the parameter", name),
        });
        // A module with debug information can have functions without, such as those in assembly.
        return error.help(match module.has_debug_information() {
            true => format!("{list} shows which functions have some"),
            false => format!("for names and types, {}", how_to_get_debug_information(module)),
        });
    }
    let mut error = error(format!("`{name}` is neither a parameter of `{function}` nor a variable"));
    let known = site.parameters.iter().enumerate().filter(|(_, parameter)| !is_placeholder(parameter));
    let parameters = known.map(|(at, (own, _))| if is_parameter(own) { own.clone() } else { format!("arg {at}") });
    error = error.help(match enumeration(parameters) {
        None => "it has no parameters".to_owned(),
        Some(all) => format!("it has {all}; `arg 0 as NAME` takes the first under any name"),
    });
    let results = if site.convention == Convention::Go { &site.results[..] } else { &[] };
    for (values, label) in [(results, "an `after` event also has"), (&site.locals, "the variables here are")] {
        if let Some(all) = enumeration(values.iter().map(|(own, _)| own.clone()).filter(|own| is_parameter(own))) {
            error = error.help(format!("{label} {all}"));
        }
    }
    if written.is_some() {
        error = error.help(format!("{list} shows the types, and any other functions of this name"));
    }
    error
}

/// The advice to bind `name` to an argument, which `what` describes.
pub fn by_position(what: &str, name: &str) -> String {
    format!("name {what} by its position, as in `arg 0 as {name}` if it is the first")
}

/// The first few of `names` in a sentence, unless there are none.
fn enumeration(names: impl Iterator<Item = String>) -> Option<String> {
    const MOST_SHOWN: usize = 24;
    let names = Vec::from_iter(names.map(|name| format!("`{name}`")));
    match names.split_at(names.len().min(MOST_SHOWN)) {
        ([], _) => None,
        (shown, []) => Some(shown.join(", ")),
        (shown, rest) => Some(format!("{}, and {} more", shown.join(", "), rest.len())),
    }
}

/// The globals and constants of `module`, as an expression would write them. Not all of them can be read.
pub fn global_names(module: &Module) -> impl Iterator<Item = String> + use<> {
    // A variable of Go goes by the last part of its import path.
    let short = |name: String| name.rsplit('/').next().unwrap_or_default().to_owned();
    module.global_names().into_iter().map(short).filter(|name| !name.contains(['<', '[', ' ', '{']))
}
