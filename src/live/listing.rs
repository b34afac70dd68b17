//! Says where each probe is, what kind it is, and where its values come from.

use super::modules::Modules;
use super::resolve::Duty;
use super::space::Checks;
use crate::engine::EventId;
use crate::engine::bound::{BoundEvent, Expr, View};
use crate::target::probe::{Door, frame};
use crate::target::symbols::Operator;

const REGISTERS: [&str; 16] =
    ["rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15"];

/// A paragraph for each probe that is in place.
pub fn describe(checks: &Checks, modules: &Modules) -> Vec<String> {
    let name = |property: usize| &checks.engine.monitors()[property].automaton.property.name;
    let place = |address| {
        let frame = modules.frames_at(address, false).swap_remove(0);
        let line = frame.file.zip(frame.line).map(|(file, line)| format!("{file}:{line}"));
        let names: Vec<_> = frame.function.into_iter().chain(line.or(frame.module)).collect();
        format!("{address:#x} ({})", names.join(", "))
    };
    let door = |address| match checks.probes.door(address)? {
        Door::Jump => Some("a jump".to_owned()),
        Door::Breakpoint(why) => Some(format!("a breakpoint, because {why}")),
    };
    let mut lines = Vec::new();
    for (property, trigger, site) in
        checks.sites.all().filter(|(property, trigger, _)| checks.probes.armed[*property].contains(trigger))
    {
        let detail = match &site.duty {
            Duty::Event(event) => values(checks, *event),
            Duty::Unchecked(why) | Duty::Misfit(why) => format!("\n  cannot be checked: {why}"),
            Duty::AwaitChoice => continue,
        };
        lines.extend(
            door(site.address)
                .map(|door| format!("{}: `{trigger}` at {}: {door}{detail}", name(property), place(site.address))),
        );
    }
    for (address, purpose) in &checks.probes.purposes {
        lines.extend(door(*address).map(|door| format!("{purpose} at {}: {door}", place(*address))));
    }
    for (event, trigger, range) in checks.watches.events() {
        let (size, values) = (range.end - range.start, values(checks, event));
        lines.push(format!(
            "{}: `{trigger}`: a hardware watchpoint on {size} bytes at {:#x}{values}",
            name(event.monitor),
            range.start
        ));
    }
    lines
}

fn values(checks: &Checks, id: EventId) -> String {
    let event = checks.engine.event(id);
    let source = &checks.engine.monitors()[id.monitor].automaton.property.source;
    let mut lines: Vec<String> = Vec::new();
    let mut add = |name: &str, value: &Expr| {
        let line = format!("\n  {name} = {}", expression(&event, value));
        lines.extend((!lines.contains(&line)).then_some(line));
    };
    for transition in &event.transitions {
        transition.parameters.iter().for_each(|parameter| add(&parameter.name, &event.inputs[parameter.input]));
        if let Some(guard) = &transition.guard {
            each_read(&guard.value, &mut |note, value| add(source.excerpt(guard.notes[note]), value));
        }
    }
    lines.concat()
}

/// Visits what a guard itself reads from the program.
fn each_read(value: &Expr, visit: &mut dyn FnMut(usize, &Expr)) {
    match value {
        Expr::Noted(_, inner) if matches!(**inner, Expr::Variable(_) | Expr::Input(_)) => {}
        Expr::Noted(note, inner) => visit(*note, inner),
        Expr::Not(inner) | Expr::View(_, inner) => each_read(inner, visit),
        Expr::Binary(_, left, right) => [left, right].into_iter().for_each(|side| each_read(side, visit)),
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
        Expr::Frame(offset) => frame_slot(*offset),
        Expr::ReturnAddress => "[rsp]".into(),
        Expr::Thread => "the thread".into(),
        Expr::Word(Operator::Add, left, right) => format!("{} + {}", show(left), show(right)).replace("+ -", "- "),
        Expr::Word(operator, left, right) => format!("{operator:?}({}, {})", show(left), show(right)),
        Expr::Binary(operator, left, right) => format!("{operator:?}({}, {})", show(left), show(right)),
        Expr::Load(address, _) => format!("[{}]", show(address)),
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
        | Expr::Let { body: inner, .. }
        | Expr::Bounded { index: inner, .. } => show(inner),
        Expr::Stored(address) => format!("[{}]", show(address)),
        Expr::Local(number) => format!("local {number}"),
        Expr::Quantified(quantified) => format!("{:?}({})", quantified.quantifier, show(&quantified.term)),
        Expr::Not(inner) => format!("not {}", show(inner)),
        Expr::Fetched { column, .. } => event.columns[*column].name.clone(),
        Expr::Missing(_) => "<optimised out>".into(),
    }
}

fn frame_slot(offset: i32) -> String {
    let register = (0..16).find_map(|number| match offset {
        _ if offset == frame::register(number) => Some(REGISTERS[usize::from(number)].to_owned()),
        _ if offset == frame::vector(number) => Some(format!("xmm{number}")),
        _ => None,
    });
    register.unwrap_or_else(|| if offset == frame::THREAD_POINTER { "fs" } else { "the watched bytes" }.into())
}
