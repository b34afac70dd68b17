//! The text of `--verbose`: where each probe is, what kind it is, and where its values come from.

use super::{Binding, Instrumentation};
use crate::base::Interner;
use crate::engine::EventId;
use crate::engine::bound::{BoundEvent, Expr, View};
use crate::live::remote::Modules;
use crate::target::arch::register;
use crate::target::probe::STACK_POINTER;
use crate::target::probe::{ProbeKind, frame};
use crate::target::symbols::Operator;

/// A paragraph for each probe and each watchpoint that is in place.
pub fn describe_probes(instrumentation: &Instrumentation, modules: &Modules) -> Vec<String> {
    let Instrumentation { engine, sites, probes, watches, .. } = instrumentation;
    let name = |automaton: usize| &engine.monitors()[automaton].automaton.property.name;
    let place = |address| {
        let frame = modules.frames_at(address, false).swap_remove(0);
        let line = frame.file.zip(frame.line).map(|(file, line)| format!("{file}:{line}"));
        let names: Vec<_> = frame.function.into_iter().chain(line.or(frame.module)).collect();
        format!("{address:#x} ({})", names.join(", "))
    };
    let kind = |address| match probes.kind_at(address)? {
        ProbeKind::Jump => Some("a jump".to_owned()),
        ProbeKind::Breakpoint(why) => Some(format!("a breakpoint, because {why}")),
    };
    let mut lines = Vec::new();
    for (automaton, trigger, site) in sites.all() {
        let Some(kind) = kind(site.address).filter(|_| probes.armed[automaton].contains(trigger)) else { continue };
        let detail = match &site.binding {
            Binding::Event(event) => values(instrumentation, *event),
            Binding::Unchecked(why) | Binding::Mismatch(why) => format!("\n  cannot be checked: {why}"),
            Binding::UnresolvedIfunc => continue,
        };
        lines.push(format!("{}: `{trigger}` at {}: {kind}{detail}", name(automaton), place(site.address)));
    }
    for (&address, purpose) in &probes.purposes {
        if let Some(kind) = kind(address) {
            lines.push(format!("{purpose} at {}: {kind}", place(address)));
        }
    }
    for variable in watches.variables.iter().filter(|variable| variable.is_watched()) {
        lines.push(format!(
            "{}: `{}`: a hardware watchpoint on {} bytes at {:#x}{}",
            name(variable.event.monitor),
            variable.trigger,
            variable.range.end - variable.range.start,
            variable.range.start,
            values(instrumentation, variable.event),
        ));
    }
    lines
}

/// The lines of `--verbose` that say where an event's values come from, such as a register or an address. There is one
/// for each parameter, and for each value that the guards of its transitions read from the program.
fn values(instrumentation: &Instrumentation, id: EventId) -> String {
    let event = instrumentation.engine.event(id);
    let source = &instrumentation.engine.monitors()[id.monitor].automaton.property.source;
    let mut lines = Interner::default();
    let mut add = |name: &str, value: &Expr| {
        lines.insert(format!("\n  {name} = {}", expression(&event, value)));
    };
    for transition in &event.transitions {
        for parameter in &transition.parameters {
            add(&parameter.name, &event.inputs[parameter.input]);
        }
        if let Some(guard) = &transition.guard {
            each_read(&guard.value, &mut |note, value| add(source.excerpt(guard.notes[note]), value));
        }
    }
    lines.into_iter().collect()
}

/// Calls `visit` for each subexpression of `value`, the condition on an automaton's transition, that reads from the
/// monitored program. `visit` also gets an index into the condition's table of source positions (`notes`), which says
/// where that subexpression is in the property file.
fn each_read(value: &Expr, visit: &mut dyn FnMut(usize, &Expr)) {
    match value {
        Expr::Noted(_, inner) if matches!(**inner, Expr::Variable(_) | Expr::Input(_)) => {}
        Expr::Noted(note, inner) => visit(*note, inner),
        Expr::Not(inner) | Expr::View(_, inner) => each_read(inner, visit),
        Expr::Binary(_, left, right) => {
            each_read(left, visit);
            each_read(right, visit);
        }
        _ => {}
    }
}

fn expression(event: &BoundEvent, value: &Expr) -> String {
    let show = |value| expression(event, value);
    match value {
        Expr::Integer(value) => match *value as i64 {
            small @ -0xFFFF..=0xFFFF => small.to_string(),
            _ => format!("{value:#x}"),
        },
        Expr::Float(bits) => f64::from_bits(*bits).to_string(),
        Expr::Text(text) => format!("{text:?}"),
        Expr::Variable(index) => format!("variable {index}"),
        Expr::Input(index) => show(&event.inputs[*index]),
        Expr::Saved(index) => format!("({} at entry)", show(&event.saved[*index])),
        Expr::Frame(offset) => frame::register_name(*offset).unwrap_or_else(|| "the watched bytes".into()),
        Expr::ReturnAddress => format!("[{}]", register::NAMES[usize::from(STACK_POINTER)]),
        Expr::Thread => "the thread".into(),
        Expr::Clock => "the clock".into(),
        Expr::Key(index) => format!("key {index}"),
        Expr::Word(Operator::Add, left, right) => format!("{} + {}", show(left), show(right)).replace("+ -", "- "),
        Expr::Word(operator, left, right) => format!("{operator:?}({}, {})", show(left), show(right)),
        Expr::Binary(operator, left, right) => format!("{operator:?}({}, {})", show(left), show(right)),
        Expr::Load(address, _) => format!("[{}]", show(address)),
        Expr::Follow(pointer, offset) => format!("[{} + {}]", show(pointer), show(offset)).replace("+ -", "- "),
        Expr::StackSearch(_) => "a search of the stack".into(),
        Expr::View(View::Integer { bits, signed }, word) => {
            format!("{} as {}{bits}", show(word), if *signed { 'i' } else { 'u' })
        }
        Expr::View(View::Float, word) => format!("{} as float", show(word)),
        Expr::View(View::Double, word) => format!("{} as double", show(word)),
        Expr::CString { address, .. } | Expr::CountedString { address, .. } => {
            format!("the string at {}", show(address))
        }
        Expr::View(_, inner)
        | Expr::Noted(_, inner)
        | Expr::Recorded(_, inner)
        | Expr::Term(_, inner)
        | Expr::Length { length: inner, .. }
        | Expr::Mapped { length: inner, .. }
        | Expr::Let { body: inner, .. }
        | Expr::Provided { value: inner, .. }
        | Expr::Bounded { index: inner, .. } => show(inner),
        Expr::TextLength(text) => format!("the length of {}", show(text)),
        Expr::TextByte(text, index) => format!("byte {} of {}", show(index), show(text)),
        Expr::If(parts) => format!("(if {} then {} else {})", show(&parts[0]), show(&parts[1]), show(&parts[2])),
        Expr::With(value, body) => format!("({}, where it is {})", show(body), show(value)),
        Expr::It => "it".into(),
        Expr::Stored(address) => format!("[{}]", show(address)),
        Expr::Local(number) => format!("local {number}"),
        Expr::Quantified(quantified) => format!("{:?}({})", quantified.quantifier, show(&quantified.term)),
        Expr::Not(inner) => format!("not {}", show(inner)),
        Expr::Fetched { column, .. } => event.columns[*column].name.clone(),
        Expr::Missing(_) => "<optimised out>".into(),
    }
}
