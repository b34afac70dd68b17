//! The built-in functions that ask about an event's thread and time, such as `inside(f)` and `now()`.

use super::Scope;
use crate::lang::ir::Context;
use crate::lang::parse::{Pair, Parsed, Rule, child, parse_function, part, span};

pub const NAMES: [&str; 5] = ["inside", "in_handler", "goroutine", "now", "elapsed"];

/// Builds the `call` of a built-in function. `None` if it calls anything else, such as a spec of the same name.
pub fn call(scope: &Scope, call: &Pair) -> Parsed<Option<Context>> {
    let callee = part(call, Rule::callee);
    if scope.specs.declares(callee.as_str()) {
        return Ok(None);
    }
    let group = part(call, Rule::group);
    let context = match callee.as_str() {
        "inside" => return inside(scope, &group).map(Some),
        "in_handler" => Context::InHandler,
        "goroutine" => Context::Goroutine,
        "now" => Context::Now,
        "elapsed" => {
            scope.require_after(&callee)?;
            Context::Elapsed
        }
        _ => return Ok(None),
    };
    match child(&group, Rule::expression) {
        Some(argument) => Err(scope.error(span(&argument), format!("`{}()` takes no arguments", callee.as_str()))),
        None => Ok(Some(context)),
    }
}

/// Builds `inside(f)` from its parentheses. The grammar may have read `f` as an expression, since `inside` can also
/// be a spec, so the text is parsed again.
pub fn inside(scope: &Scope, group: &Pair) -> Parsed<Context> {
    let build = |enclosed: Pair| {
        let function = scope.function(&part(&enclosed, Rule::function)).ok()?;
        Some(Context::Inside { function, optional: child(&enclosed, Rule::optional).is_some() })
    };
    parse_function(group.as_str())
        .and_then(build)
        .ok_or_else(|| scope.error(span(group), "`inside` takes the name of a function").help("write `inside(parse)`"))
}
