//! Builds an event and its parameters. `named` has the events that a file defines, `restrict` applies their guards, and
//! `overlap` deals with wildcards.

pub mod named;
pub mod overlap;
pub mod restrict;

use syscalls::Sysno;

use super::check_names;
use super::expression::{Scope, cast};
use crate::base::source::Span;
use crate::lang::MAX_PARAMETERS;
use crate::lang::ir::{EventDeclaration, Expr, ExprKind, Function, Name, Parameter, Trigger, TypeName, wildcard};
use crate::lang::parse::literal;
use crate::lang::parse::{Pair, Parsed, Rule, child, children, name, part, span};

const TYPES: [(&str, TypeName); 15] = [
    ("int", TypeName::Int),
    ("long", TypeName::Sized { bytes: 8, signed: true }),
    ("i8", TypeName::Sized { bytes: 1, signed: true }),
    ("i16", TypeName::Sized { bytes: 2, signed: true }),
    ("i32", TypeName::Sized { bytes: 4, signed: true }),
    ("i64", TypeName::Sized { bytes: 8, signed: true }),
    ("u8", TypeName::Sized { bytes: 1, signed: false }),
    ("u16", TypeName::Sized { bytes: 2, signed: false }),
    ("u32", TypeName::Sized { bytes: 4, signed: false }),
    ("u64", TypeName::Sized { bytes: 8, signed: false }),
    ("ptr", TypeName::Ptr),
    ("bool", TypeName::Bool),
    ("float", TypeName::Float),
    ("double", TypeName::Double),
    ("str", TypeName::Str),
];

impl Scope<'_> {
    /// Builds the event at the parse node `pair`. A system call's name with wildcards gives one for each call that it
    /// matches, and a list of functions one for each of them.
    pub fn events(&self, pair: &Pair) -> Parsed<Vec<EventDeclaration>> {
        let after = child(pair, Rule::after);
        let kinds = [Rule::watch, Rule::line, Rule::syscall, Rule::usdt, Rule::functions];
        let subject = kinds.iter().find_map(|&kind| child(pair, kind)).unwrap_or_else(|| part(pair, Rule::function));
        if let Some(after) = &after {
            if !matches!(subject.as_rule(), Rule::function | Rule::functions | Rule::syscall) {
                return Err(self.error(span(after), "`after` applies only to functions and system calls"));
            }
            if child(pair, Rule::before).is_some() {
                return Err(self.error(span(after), "an event is either `before` or `after`, not both"));
            }
        }
        let scope = Scope { after: after.is_some(), ..*self };
        let parameters = scope.parameters(pair)?;
        let written = self.source.trim(span(&child(&subject, Rule::place).unwrap_or_else(|| subject.clone())));
        let mut optional = child(pair, Rule::optional).is_some();
        let events = if subject.as_rule() == Rule::functions {
            scope.listed_functions(&subject)?
        } else if let Some(name) = child(&subject, Rule::call_name) {
            let triggers = scope.system_calls(&name)?;
            // No program makes all the calls that a wildcard matches, so the absence of one is not worth a remark.
            optional |= triggers.len() > 1;
            triggers.into_iter().map(|trigger| EventDeclaration::new(trigger, written)).collect()
        } else {
            vec![EventDeclaration::new(scope.trigger(&subject)?, written)]
        };
        let complete = |event| EventDeclaration { optional, parameters: parameters.clone(), ..event };
        Ok(events.into_iter().map(complete).collect())
    }

    /// An event for each function of a list such as `"libc":{open, creat}`, at the parse node `list`.
    fn listed_functions(&self, list: &Pair) -> Parsed<Vec<EventDeclaration>> {
        let library = child(list, Rule::string).map(|it| self.spelling(&it)).transpose()?;
        let mut events = Vec::new();
        for item in children(list, Rule::function) {
            let written = self.source.trim(span(&item));
            if events.len() == named::MAX_ALTERNATIVES {
                return Err(self.error(written, format!("a list can have {} functions at most", events.len())));
            }
            if library.is_none() && self.named_event(&item).is_some() {
                return Err(self
                    .error(written, "a list has only functions, and this is a named event")
                    .help("join it with `|`; for the function of that name, write it in quotes"));
            }
            let mut function = self.function(&item)?;
            function.library = function.library.or_else(|| library.clone());
            events.push(EventDeclaration::new(self.call_or_return(function), written));
        }
        Ok(events)
    }

    fn call_or_return(&self, function: Function) -> Trigger {
        if self.after { Trigger::Return(function) } else { Trigger::Call(function) }
    }

    /// The named event that the function's name at the parse node `function` stands for, if any.
    fn named_event(&self, function: &Pair) -> Option<&named::NamedEvent> {
        self.events.iter().find(|event| event.name.text == function.as_str().trim_end()).map(|event| &**event)
    }

    /// Builds an event's parameters from the list under the parse node `pair`. The result is empty if there is no list.
    pub fn parameters(&self, pair: &Pair) -> Parsed<Vec<Parameter>> {
        let parameters = children(pair, Rule::parameters)
            .flat_map(|list| children(&list, Rule::parameter))
            .map(|parameter| self.parameter(&parameter))
            .collect::<Parsed<Vec<_>>>()?;
        check_names(self.source, parameters.iter().map(|parameter| &parameter.name), "parameter", MAX_PARAMETERS)?;
        Ok(parameters)
    }

    pub fn trigger(&self, subject: &Pair) -> Parsed<Trigger> {
        match subject.as_rule() {
            Rule::watch => {
                let place = part(subject, Rule::place).as_str().to_owned();
                Ok(if child(subject, Rule::kw_write).is_some() { Trigger::Write(place) } else { Trigger::Read(place) })
            }
            Rule::line => {
                let number = part(subject, Rule::integer);
                let Ok(line @ 1..) = u32::try_from(literal::integer(self.source, &number)?) else {
                    return Err(self.error(span(&number), "no file has a line with this number"));
                };
                Ok(Trigger::Line { file: self.spelling(&part(subject, Rule::string))?, line })
            }
            Rule::usdt => {
                // DTrace writes `function-entry` for the probe that the program's notes call `function__entry`.
                let mut words = children(subject, Rule::probe_name).map(|word| word.as_str().replace('-', "__"));
                let (provider, name) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
                Ok(Trigger::StaticProbe { provider, name })
            }
            _ => Ok(self.call_or_return(self.function(subject)?)),
        }
    }

    pub fn function(&self, pair: &Pair) -> Parsed<Function> {
        let words = pair.clone().into_inner().filter(|word| word.as_rule() != Rule::colon);
        let mut words = words.map(|word| self.spelling(&word)).collect::<Parsed<Vec<_>>>()?;
        let has_wildcards = child(pair, Rule::symbol).is_some_and(|name| wildcard::has_wildcards(name.as_str()));
        Ok(Function { name: words.pop().unwrap_or_default(), library: words.pop(), has_wildcards })
    }

    /// The triggers for the system calls that the name `written` matches. A wildcard leaves out those that cannot be
    /// observed.
    fn system_calls(&self, written: &Pair) -> Parsed<Vec<Trigger>> {
        let text = written.as_str();
        let known = || Sysno::iter().map(|call| call.name());
        let trigger = if self.after { Trigger::SystemCallReturn } else { Trigger::SystemCall };
        let matching = known().filter(|name| wildcard::is_match(text, name)).map(|name| trigger(name.to_owned()));
        let is_wanted = |trigger: &Trigger| !wildcard::has_wildcards(text) || trigger.why_unobservable().is_none();
        let triggers = Vec::from_iter(matching.filter(is_wanted));
        if triggers.is_empty() {
            let error = self.error(span(written), format!("Linux has no system call `{text}` on x86-64"));
            return Err(error.suggest(text, known()));
        }
        Ok(triggers)
    }

    /// The text of a name, which may be written in quotes.
    pub fn spelling(&self, pair: &Pair) -> Parsed<String> {
        match pair.as_rule() {
            Rule::string if pair.as_str() == "\"\"" => Err(self.error(span(pair), "this name is empty")),
            Rule::string => literal::text(self.source, pair),
            _ => Ok(pair.as_str().to_owned()),
        }
    }

    fn parameter(&self, pair: &Pair) -> Parsed<Parameter> {
        let value = self.expression(&part(pair, Rule::expression))?;
        let own_name = |text: &str| Name { text: text.to_owned(), span: value.span };
        let name = match (child(pair, Rule::name), &value.kind) {
            (Some(given), _) => name(&given),
            (None, ExprKind::Name(text)) => own_name(text),
            (None, ExprKind::Returned(0)) => own_name("ret"),
            (None, ExprKind::Thread) => own_name("thread"),
            (None, _) => {
                let help = format!("write `{} as NAME`", self.source.excerpt(value.span));
                return Err(self.error(value.span, "this parameter needs a name").help(help));
            }
        };
        let declared = child(pair, Rule::type_name).map(|written| self.type_name(span(&written))).transpose()?;
        Ok(match cast::pointer_type(pair) {
            None => Parameter { name, value, declared },
            Some(pointer) => {
                let value = Expr { span: value.span, kind: ExprKind::Cast(Box::new(value), pointer) };
                Parameter { name, value, declared: Some(TypeName::Ptr) }
            }
        })
    }

    pub fn type_name(&self, written: Span) -> Parsed<TypeName> {
        let text = self.source.excerpt(written);
        TYPES.iter().find(|(name, _)| *name == text).map(|&(_, meant)| meant).ok_or_else(|| {
            let names = TYPES.map(|(name, _)| name);
            self.error(written, format!("there is no type `{text}`"))
                .suggest(text, names)
                .help(format!("the types are {}, and pointers such as `struct job *`", names.join(", ")))
        })
    }
}
