//! Exports a model as Promela. The export is made from the source and not from the automata, so that SPIN gives an
//! independent check of the lowering too.
//!
//! A guard may read the message that it receives, which Promela's channels do not allow. The model is therefore one
//! process with an atomic option for each step, and for each pair that can meet. A deadlock is an invalid end state.
//! Invariants, ranges and undefined expressions are assertions.

use std::fmt::Write;

use anyhow::{Result, bail};

use super::names::Within;
use super::term::{Term, Translator};
use super::{CellOwner, INDEX, System, VARIABLES, combinations, step_name};
use crate::analysis::verify::{comment, identifier};
use crate::base::diagnostic::Diagnostic;
use crate::lang::ir::{Action, Expr};
use crate::lang::model::{Interaction, Machine, ModelBranch};

const MAX_OPTIONS: usize = 20_000;

/// A transition that one component of the model can take, with a value fixed for each name that it picks
/// nondeterministically with `choose`.
struct Offer<'a> {
    family: usize,
    copy: usize,
    step: &'a ModelBranch,
    choice: Vec<i64>,
}

/// One option (`:: guards -> statements`) of the `do` loop in the generated Promela program. `titles` say which
/// transitions of the model it stands for, and are written as a comment.
#[derive(Clone, Default)]
struct Alternative {
    titles: Vec<String>,
    guards: Vec<String>,
    statements: Vec<String>,
}

fn assertion(conditions: &[String]) -> Option<String> {
    if conditions.is_empty() {
        return None;
    }
    Some(format!("assert({})", conditions.join(" && ")))
}

impl System {
    pub fn promela(&self) -> Result<String> {
        let mut text = String::new();
        let mut start = Vec::new();
        let mut ends = Vec::new();
        for (number, (machine, family)) in self.model.machines.iter().zip(&self.families).enumerate() {
            let length = if machine.index.is_some() { format!("[{}]", family.initial.len()) } else { String::new() };
            let states = Vec::from_iter(
                machine.states.iter().enumerate().map(|(at, state)| format!("{at} is {}", state.name.text)),
            );
            writeln!(text, "byte {}{length}; {}", self.variable_name(number, None), comment(&states.join(", ")))?;
            for variable in 0..machine.variables.len() {
                writeln!(text, "int {}{length};", self.variable_name(number, Some(variable)))?;
            }
            for (copy, values) in family.initial.iter().enumerate() {
                let member = |member| self.member(number, member, &copy.to_string()).text;
                for (at, value) in values[VARIABLES..].iter().enumerate() {
                    start.push(format!("{} = {value}", member(at)));
                }
                let finals = machine.states.iter().zip(machine.variables.len()..).filter(|(state, _)| state.is_final);
                ends.push(format!("(false{})", String::from_iter(finals.map(|(_, at)| format!(" || {}", member(at))))));
            }
        }
        for (number, channel) in self.channels.iter().enumerate().filter(|(_, channel)| channel.capacity > 0) {
            writeln!(text, "byte {};", self.queue(number, "length"))?;
            for field in 0..channel.fields.len() {
                writeln!(text, "int {}[{}];", self.queue(number, field), channel.capacity)?;
            }
        }
        for field in 0..self.channels.iter().map(|channel| channel.fields.len()).max().unwrap_or(0) {
            writeln!(text, "hidden int message{field};")?;
        }
        writeln!(text, "\ninline invariants() {{\n  {}skip\n}}", self.assertions(None)?.join(""))?;
        writeln!(
            text,
            "\nactive proctype model() {{\n  atomic {{ {}invariants() }};\n  do",
            String::from_iter(start.iter().map(|it| format!("{it}; ")))
        )?;
        for Alternative { titles, guards, statements } in self.alternatives()? {
            let title = comment(&titles.join(", "));
            let guard = guards.join(" && ");
            let body = statements.join(";\n       ");
            writeln!(text, "  :: atomic {{ {title}\n       {guard} ->\n       {body}\n     }}")?;
        }
        Ok(format!("{text}  :: {} -> break\n  od\n}}\n", ends.join(" && ")))
    }

    /// The Promela name for the `variable` of the `component` declaration with the number `family`. With `None`, the
    /// name of the Promela variable that holds that component's state.
    fn variable_name(&self, family: usize, variable: Option<usize>) -> String {
        let Machine { name, variables, .. } = &self.model.machines[family];
        match variable {
            None => identifier(&format!("s{family}"), &name.text),
            Some(at) => identifier(&format!("v{family}_{at}"), &format!("{}_{}", name.text, variables[at].name.text)),
        }
    }

    fn variable(&self, family: usize, variable: Option<usize>, copy: &str) -> String {
        let name = self.variable_name(family, variable);
        if self.model.machines[family].index.is_some() { format!("{name}[{copy}]") } else { name }
    }

    fn member(&self, family: usize, member: usize, copy: &str) -> Term {
        let ranges = &self.families[family].ranges;
        match member.checked_sub(ranges.len()) {
            None => Term::new(self.variable(family, Some(member), copy), &ranges[member]),
            Some(state) => Term::new(format!("({} == {state})", self.variable(family, None, copy)), &(0..=1)),
        }
    }

    fn queue(&self, channel: usize, part: impl std::fmt::Display) -> String {
        identifier(&format!("q{channel}_{part}"), &self.model.channels[channel].name.text)
    }

    /// The Promela assertions for the invariants that are declared to hold `after` the step named `step`. With `None`,
    /// those for the invariants that must hold in every state.
    fn assertions(&self, step: Option<&str>) -> Result<Vec<String>, Diagnostic> {
        let cell = |cell, offset: Option<&str>| {
            let CellOwner { family, member, .. } = self.locate(cell);
            self.member(family, member, offset.unwrap_or_default())
        };
        let translator = Translator { system: self, within: Within::Invariant, cell: &cell, locals: &[] };
        let mut lines = Vec::new();
        for invariant in &self.model.invariants {
            if step.map_or(invariant.after.is_empty(), |step| invariant.after.iter().any(|name| name.text == step)) {
                let Term { text, mut conditions, .. } = translator.term(&invariant.condition)?;
                conditions.push(text);
                if let Some(line) = assertion(&conditions) {
                    lines.push(format!("{line}; {}\n  ", comment(&invariant.name.text)));
                }
            }
        }
        Ok(lines)
    }

    fn alternatives(&self) -> Result<Vec<Alternative>> {
        let afford = |count: usize| match count {
            ..=MAX_OPTIONS => Ok(()),
            _ => bail!("this model has more than {MAX_OPTIONS} different steps, which is too many for Promela"),
        };
        let mut offers = Vec::new();
        for (family, (machine, own)) in self.model.machines.iter().zip(&self.families).enumerate() {
            for copy in 0..own.initial.len() {
                for (step, choices) in machine.moves.iter().zip(&own.choices) {
                    offers.extend(combinations(choices).into_iter().map(|choice| Offer { family, copy, step, choice }));
                    afford(offers.len())?;
                }
            }
        }
        let mut all = Vec::new();
        for offer in &offers {
            let (fault, steps) = self.steps_from(offer, &offers)?;
            let due = step_name(&self.model, &self.channels, &offer.step.interaction)
                .map(|name| self.assertions(Some(&name)));
            let last = format!("{}invariants()", due.transpose()?.unwrap_or_default().join("     "));
            all.extend(fault);
            for mut step in steps {
                step.statements.push(last.clone());
                all.push(step);
            }
            afford(all.len())?;
        }
        Ok(all)
    }

    /// Translates `offer`, one transition of a model's component, to options of the Promela `do` loop. Returns an
    /// option that fails an assertion where the guard or an argument is undefined, if that can happen, and the options
    /// that take the transition. An unbuffered send gets one option for each matching receive in `offers`, and an
    /// unbuffered receive gets none of its own.
    fn steps_from(
        &self,
        offer: &Offer,
        offers: &[Offer],
    ) -> Result<(Option<Alternative>, Vec<Alternative>), Diagnostic> {
        let mut step = Alternative::default();
        if let Interaction::Receive(channel, _) = offer.step.interaction {
            let fields = &self.channels[channel].fields;
            let capacity = self.channels[channel].capacity;
            if capacity == 0 {
                return Ok((None, Vec::new()));
            }
            let length = self.queue(channel, "length");
            let slot = |field, at| format!("{}[{at}]", self.queue(channel, field));
            step.guards.push(format!("{length} > 0"));
            self.receive(offer, channel, (0..fields.len()).map(|field| slot(field, 0)).collect(), &mut step)?;
            for field in 0..fields.len() {
                step.statements
                    .extend((1..capacity).map(|at| format!("{} = {}", slot(field, at - 1), slot(field, at))));
                step.statements.push(format!("{} = 0", slot(field, capacity - 1)));
            }
            step.statements.push(format!("{length}--"));
            return Ok((None, vec![step]));
        }

        let state = self.begin(offer, &mut step);
        let (mut conditions, guard) = self.guard(offer, &[])?;
        let mut arguments =
            offer.step.arguments().iter().map(|it| self.term(offer, &[], it)).collect::<Result<Vec<_>, _>>()?;
        if let Interaction::Send(channel, _) = offer.step.interaction {
            arguments =
                arguments.into_iter().zip(&self.channels[channel].fields).map(|(it, range)| it.within(range)).collect();
        }
        let needs = Vec::from_iter(arguments.iter().flat_map(|argument| &argument.conditions).map(String::as_str));
        if !needs.is_empty() {
            conditions.push(format!("(!({guard}) || {})", needs.join(" && ")));
        }
        let fault = (!conditions.is_empty()).then(|| Alternative {
            titles: step.titles.clone(),
            guards: vec![state.clone(), format!("!({})", conditions.join(" && "))],
            statements: vec!["assert(false)".into()],
        });
        step.guards.extend([state].into_iter().chain(conditions).chain([guard]));
        let mut steps = Vec::new();
        let message = Vec::from_iter(arguments.into_iter().map(|argument| argument.text));
        match offer.step.interaction {
            Interaction::Send(channel, _) if self.channels[channel].capacity == 0 => {
                let receives =
                    |other: &&Offer| matches!(other.step.interaction, Interaction::Receive(its, _) if its == channel);
                for receiver in
                    offers.iter().filter(receives).filter(|it| (it.family, it.copy) != (offer.family, offer.copy))
                {
                    let mut meeting = step.clone();
                    self.receive(receiver, channel, message.clone(), &mut meeting)?;
                    steps.push(meeting);
                }
            }
            Interaction::Send(channel, _) => {
                let length = self.queue(channel, "length");
                step.guards.push(format!("{length} < {}", self.channels[channel].capacity));
                let stores = message
                    .iter()
                    .enumerate()
                    .map(|(field, it)| format!("{}[{length}] = {it}", self.queue(channel, field)));
                step.statements.extend(stores.chain([format!("{length}++")]));
                steps.push(step);
            }
            _ => steps.push(step),
        }
        let effects = self.effects(offer, &[])?;
        for step in &mut steps {
            step.statements.extend_from_slice(&effects);
        }
        Ok((fault, steps))
    }

    /// Adds the component's name and the source line of the transition `offer` to the comment of the Promela option
    /// `step`. Returns the condition that the component is in the transition's source state.
    fn begin(&self, offer: &Offer, step: &mut Alternative) -> String {
        let name = self.model.machines[offer.family].name_of(self.families[offer.family].initial[offer.copy][INDEX]);
        step.titles.push(format!("{name} at {}", self.model.source.location(offer.step.span)));
        format!("{} == {}", self.variable(offer.family, None, &offer.copy.to_string()), offer.step.from)
    }

    /// Adds to the Promela option `step` the guard and the statements for `offer`, a transition that receives `message`
    /// on `channel`.
    fn receive(
        &self,
        offer: &Offer,
        channel: usize,
        message: Vec<String>,
        step: &mut Alternative,
    ) -> Result<(), Diagnostic> {
        let terms = |texts: Vec<String>| {
            Vec::from_iter(
                texts.into_iter().zip(&self.channels[channel].fields).map(|(text, range)| Term::new(text, range)),
            )
        };
        let copies = Vec::from_iter((0..message.len()).map(|field| format!("message{field}")));
        step.statements.extend(copies.iter().zip(&message).map(|(copy, value)| format!("{copy} = {value}")));
        let state = self.begin(offer, step);
        let (conditions, guard) = self.guard(offer, &terms(message))?;
        let guard = if conditions.is_empty() { guard } else { format!("(!({}) || {guard})", conditions.join(" && ")) };
        step.guards.extend([state, guard]);
        step.statements.extend(assertion(&conditions));
        step.statements.extend(self.effects(offer, &terms(copies))?);
        Ok(())
    }

    /// Translates the guard of the transition `offer` to Promela. Returns the conditions under which the guard is
    /// defined, and the condition under which the transition is enabled.
    fn guard(&self, offer: &Offer, message: &[Term]) -> Result<(Vec<String>, String), Diagnostic> {
        let Some((guard, wanted)) = &offer.step.guard else { return Ok((Vec::new(), "true".into())) };
        let Term { text, conditions, .. } = self.term(offer, message, guard)?;
        Ok((conditions, if *wanted { text } else { format!("!({text})") }))
    }

    fn effects(&self, offer: &Offer, message: &[Term]) -> Result<Vec<String>, Diagnostic> {
        let mut statements = self.actions(offer, message, &offer.step.actions)?;
        statements.push(format!("{} = {}", self.variable(offer.family, None, &offer.copy.to_string()), offer.step.to));
        Ok(statements)
    }

    fn actions(&self, offer: &Offer, message: &[Term], actions: &[Action]) -> Result<Vec<String>, Diagnostic> {
        let mut statements = Vec::new();
        for action in actions {
            if let Action::Assign { variable, value } = action {
                let value = self.term(offer, message, value)?.within(&self.families[offer.family].ranges[*variable]);
                statements.extend(assertion(&value.conditions));
                let place = self.variable(offer.family, Some(*variable), &offer.copy.to_string());
                statements.push(format!("{place} = {}", value.text));
            } else if let Action::If { condition, then, otherwise } = action {
                let Term { text, conditions, .. } = self.term(offer, message, condition)?;
                let arm = |actions| {
                    self.actions(offer, message, actions)
                        .map(|it| if it.is_empty() { "skip".into() } else { it.join("; ") })
                };
                statements.extend(assertion(&conditions));
                statements.push(format!("if :: {text} -> {} :: else -> {} fi", arm(then)?, arm(otherwise)?));
            }
        }
        Ok(statements)
    }

    fn term(&self, offer: &Offer, message: &[Term], expr: &Expr) -> Result<Term, Diagnostic> {
        let machine = &self.model.machines[offer.family];
        let start = &self.families[offer.family].initial[offer.copy];
        let cell = |cell: usize, _: Option<&str>| match cell.checked_sub(start.len()) {
            None if cell == INDEX => Term::number(start[INDEX]),
            None => self.member(offer.family, cell - VARIABLES, &offer.copy.to_string()),
            Some(local) if local < offer.choice.len() => Term::number(offer.choice[local]),
            Some(local) => message[local - offer.choice.len()].clone(),
        };
        let within = Within::Component(machine, machine.variables.len(), Some(offer.step));
        Translator { system: self, within, cell: &cell, locals: &[] }.term(expr)
    }
}
