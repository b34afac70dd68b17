//! `monitor compare`: searches for an input that tells two specs apart.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::Args;
use serde_json::{Map, Value, json};

use super::text::seconds;
use super::{ERROR, FINDING, write_stdout};
use crate::analysis::compare::{Bounds, Input, Method, Obstacle, Outcome, SpecPair, Undecided, Verdict, Witness};
use crate::analysis::solver::{Budget, Exhausted};
use crate::base::input;
use crate::base::interval::Interval;
use crate::base::text::printable;
use crate::lang;
use crate::lang::ir::Spec;
use crate::output::report::{assignments, stdout_wants_colour};

const EXAMPLES: &str = "\
Examples:
  monitor compare reference.prop candidate.prop
  monitor compare --max-len 8 --range=-32768..32767 reference.prop candidate.prop

Exit status:
  0 for equivalent, 1 for different or undefined, 2 for unknown or an error";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Compare {
    /// A file with the spec that is known to be right, or - for standard input
    reference: String,
    /// A file with the spec that is held to it
    candidate: String,
    /// The spec to take from each file [default: the one that no other calls]
    #[arg(long, value_name = "NAME")]
    spec: Option<String>,
    /// The length of the longest sequence
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u16).range(..=1024))]
    max_len: u16,
    /// The values of each integer, both ends included
    #[arg(long, value_name = "LOW..HIGH", default_value = "-8..7", value_parser = range, allow_hyphen_values = true)]
    range: Interval,
    /// How to search for an input on which the specs differ
    #[arg(long, default_value = "auto")]
    method: Method,
    /// Say `unknown` after this long
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = seconds)]
    timeout: Duration,
    /// Say `unknown` if the solver needs more memory than this
    #[arg(long, value_name = "MIB", default_value_t = 1024, value_parser = clap::value_parser!(u32).range(1..=1 << 16))]
    max_memory: u32,
    /// Print JSON in place of the summary
    #[arg(long)]
    json: bool,
}

fn range(text: &str) -> Result<Interval, String> {
    let end = |text: &str| text.trim_start_matches('=').trim().parse::<i64>().ok();
    match text.split_once("..").and_then(|(low, high)| end(low).zip(end(high))) {
        Some((low, high)) if low <= high => Ok(Interval::new(low.into(), high.into())),
        Some(_) => Err("the range is empty; write its lower end first".to_owned()),
        None => Err("expected two signed 64-bit integers, as in -8..7".to_owned()),
    }
}

impl Compare {
    pub fn run(&self) -> Result<i32> {
        let pair = SpecPair::new(self.load(&self.reference)?, self.load(&self.candidate)?)?;
        let bounds = Bounds { max_len: self.max_len.into(), range: self.range };
        let verdict = pair.compare(bounds, self.method, Budget::new(self.timeout, (self.max_memory as usize) << 20))?;
        let (name, status) = match verdict {
            Verdict::Equivalent { .. } => ("equivalent", 0),
            Verdict::Different(_) => ("different", FINDING),
            Verdict::Undefined(_) => ("undefined", FINDING),
            Verdict::Unknown(_) => ("unknown", ERROR),
        };
        let text = match self.json {
            true => format!("{:#}\n", self.to_json(name, pair.reference(), &verdict)),
            false => format!("{name}{}\n", self.summary(pair.reference(), &verdict)),
        };
        write_stdout(text.as_bytes()).map(|()| status)
    }

    fn load(&self, file: &str) -> Result<Arc<Spec>> {
        let specs = lang::load_specs(file)?;
        let file = input::name(file);
        let names = |specs: &[Arc<Spec>]| specs.iter().map(|spec| &*spec.name.text).collect::<Vec<_>>().join(", ");
        match (&self.spec, &lang::uncalled(&specs, &[])[..]) {
            (_, []) => bail!("{file} has no spec; write one, as in `spec answer(xs: seq int) {{ return #xs }}`"),
            (None, [only]) => Ok(Arc::clone(only)),
            (None, several) => bail!("{file} has the specs {}; choose one with --spec", names(several)),
            (Some(name), _) => (specs.iter().find(|spec| spec.name.text == *name).cloned())
                .with_context(|| format!("{file} has no spec `{name}`; it has {}", names(&specs))),
        }
    }

    /// The text that `monitor compare`, which tests two pure functions for equivalence, prints after its one-word
    /// `verdict`: the bounds on the inputs within which they agree, an input on which they differ, or why the search
    /// gave up.
    fn summary(&self, reference: &Spec, verdict: &Verdict) -> String {
        match verdict {
            Verdict::Equivalent { is_vacuous } => {
                let remark = "\nbut only because the reference is undefined on every one of these inputs";
                format!(" {}{}", self.scope(self.max_len.into()), if *is_vacuous { remark } else { "" })
            }
            Verdict::Different(witness) | Verdict::Undefined(witness) => {
                let Witness { input, reference: expected, candidate: found, fault } = witness;
                let values = named_values(reference, input);
                let input = if values.is_empty() { String::new() } else { format!(" for {}", assignments(&values)) };
                let fault = fault.render(stdout_wants_colour());
                format!("{input}\n  reference: {}\n  candidate: {}\n\n{fault}", describe(expected), describe(found))
            }
            Verdict::Unknown(unsettled) => {
                let settled = unsettled.length.checked_sub(1).map(|length| self.scope(length));
                let settled = settled.map(|scope| format!("\nthe specs agree {scope}")).unwrap_or_default();
                format!(": {}{settled}", self.reason(unsettled))
            }
        }
    }

    fn scope(&self, max_len: usize) -> String {
        let Interval { low, high } = self.range;
        format!("within these bounds: sequences of length 0 to {max_len}, integers in {low}..{high}")
    }

    fn reason(&self, unsettled: &Undecided) -> String {
        let (cause, remedy) = match unsettled.obstacle {
            Obstacle::Exhausted(Exhausted::Time) => {
                (format!("the search ran out of time after {} s", self.timeout.as_secs_f64()), "raise --timeout, or ")
            }
            Obstacle::Exhausted(Exhausted::Memory) => {
                (format!("the search ran out of memory at {} MiB", self.max_memory), "raise --max-memory, or ")
            }
            Obstacle::HugeRange => ("the range of a quantifier is too large to follow".to_owned(), ""),
            Obstacle::Unconfirmed => {
                ("the evaluator did not confirm the solver's witness".to_owned(), "use --method enumerate, and ")
            }
        };
        format!("{cause}; {remedy}narrow --max-len or --range")
    }

    fn to_json(&self, name: &str, reference: &Spec, verdict: &Verdict) -> Value {
        let bounds = json!({"max_len": self.max_len, "range": [self.range.low, self.range.high]});
        let mut object = json!({"verdict": name, "witness": null, "bounds": bounds});
        match verdict {
            Verdict::Equivalent { is_vacuous } => object["vacuous"] = json!(is_vacuous),
            Verdict::Different(witness) | Verdict::Undefined(witness) => {
                object["witness"] = Map::from_iter(named_values(reference, &witness.input)).into();
                object["reference"] = value_of(&witness.reference);
                object["candidate"] = value_of(&witness.candidate);
                object["term"] = json!(witness.fault.excerpt());
                object["at"] = json!(witness.fault.location());
                object["reason"] = json!(witness.candidate.value.as_ref().err());
            }
            Verdict::Unknown(unsettled) => {
                object["reason"] = json!(self.reason(unsettled));
                object["agree_up_to_len"] = json!(unsettled.length.checked_sub(1));
            }
        }
        object
    }
}

fn named_values(spec: &Spec, input: &Input) -> Vec<(String, Value)> {
    let named = spec.parameters.iter().zip(input.arguments()).map(|(parameter, (values, is_sequence))| {
        let is_truth = parameter.kind.is_truth();
        let mut values = values.iter().map(|&value| if is_truth { json!(value != 0) } else { json!(value) });
        (parameter.name.text.clone(), if is_sequence { values.collect() } else { values.next().into() })
    });
    named.collect()
}

fn value_of(outcome: &Outcome) -> Value {
    let typed = |&value: &i128| if outcome.is_truth { json!(value != 0) } else { json!(value) };
    outcome.value.as_ref().map_or(Value::Null, typed)
}

fn describe(outcome: &Outcome) -> String {
    let value = if outcome.value.is_ok() { value_of(outcome).to_string() } else { "undefined".to_owned() };
    let notes: Vec<_> = outcome.notes.iter().map(|(term, value)| format!("{term} = {value}")).collect();
    if notes.is_empty() { value } else { printable(&format!("{value}, with {}", notes.join(", "))).into() }
}
