//! Networks of any size, as `.aut` files, for the benchmark and the tests.

use std::path::{Path, PathBuf};
use std::{fs, io};

use indexmap::IndexSet;

const FLOORS: usize = 3;

/// An automaton, as transitions that are written `FROM LABEL TO`. The first starts in the initial state.
type Automaton = Vec<String>;

pub struct Files {
    pub components: Vec<PathBuf>,
    pub safety: Option<PathBuf>,
}

/// Writes member `n` of `family` into `folder`.
pub fn write(family: &str, n: usize, folder: &Path) -> io::Result<Files> {
    let each = 0..n;
    let automata: Vec<Automaton> = match family {
        "philosophers" | "philosophers-fixed" => {
            each.flat_map(|i| [fork(i, n), philosopher(i, n, family.ends_with("fixed") && i == n - 1)]).collect()
        }
        "token-ring" | "token-ring-broken" => {
            each.map(|i| station(i, n, family.ends_with("broken") && i == n - 1)).collect()
        }
        "scheduler" => each.map(|i| cycler(i, n)).collect(),
        "elevator" => each.map(lift).chain([controller(n)]).collect(),
        "buffers" => each.map(|i| buffer(i, n)).collect(),
        _ => return Err(io::Error::other(format!("there is no family `{family}`"))),
    };
    let save = |name: String, automaton: &Automaton| {
        let path = folder.join(format!("{family}-{n}-{name}.aut"));
        fs::write(&path, aldebaran(automaton)).map(|()| path)
    };
    let exclusion = (0..n).flat_map(|i| [format!("free enter_{i} {i}"), format!("{i} leave_{i} free")]).collect();
    Ok(Files {
        components: automata.iter().enumerate().map(|(i, it)| save(i.to_string(), it)).collect::<Result<_, _>>()?,
        safety: family.starts_with("token-ring").then(|| save("exclusion".into(), &exclusion)).transpose()?,
    })
}

pub fn aldebaran(transitions: &[impl AsRef<str>]) -> String {
    let mut states = IndexSet::new();
    let mut lines = String::new();
    for transition in transitions {
        let words: Vec<&str> = transition.as_ref().split_whitespace().collect();
        let from = states.insert_full(words[0]).0;
        let to = states.insert_full(words[2]).0;
        lines += &format!("({from}, \"{}\", {to})\n", words[1]);
    }
    format!("des (0, {}, {})\n{lines}", transitions.len(), states.len())
}

fn listed(text: String) -> Automaton {
    text.split(',').map(str::to_owned).collect()
}

fn fork(i: usize, n: usize) -> Automaton {
    [i, (i + n - 1) % n]
        .iter()
        .flat_map(|by| listed(format!("free take_{by}_{i} {by}, {by} put_{by}_{i} free")))
        .collect()
}

fn philosopher(i: usize, n: usize, is_left_handed: bool) -> Automaton {
    let (a, b) = if is_left_handed { ((i + 1) % n, i) } else { (i, (i + 1) % n) };
    listed(format!("0 take_{i}_{a} 1, 1 take_{i}_{b} 2, 2 eat_{i} 3, 3 put_{i}_{a} 4, 4 put_{i}_{b} 0"))
}

/// Station `i` of a token ring of `n`, which enters its critical section only while it holds the token. A faulty
/// station may pass the token on before it has left.
fn station(i: usize, n: usize, is_faulty: bool) -> Automaton {
    let next = (i + 1) % n;
    let mut steps = listed(format!(
        "idle request_{i} waiting, holding request_{i} granted, idle pass_{i} holding, waiting pass_{i} granted,
        holding pass_{next} idle, granted enter_{i} inside, inside leave_{i} served, served pass_{next} idle"
    ));
    if is_faulty {
        steps.extend(listed(format!("inside pass_{next} lingering, lingering leave_{i} idle")));
    }
    steps.rotate_left(usize::from(i == 0));
    steps
}

/// Process `i` of the `n` in Milner's scheduler, whose tasks start in ring order and finish in any.
fn cycler(i: usize, n: usize) -> Automaton {
    let next = (i + 1) % n;
    let mut steps = listed(format!(
        "waiting pass_{i} ready, ready start_{i} running, running finish_{i} finished, running pass_{next} passed,
        finished pass_{next} waiting, passed finish_{i} waiting"
    ));
    steps.rotate_left(usize::from(i == 0));
    steps
}

fn buffer(i: usize, n: usize) -> Automaton {
    let input = if i == 0 { "put".into() } else { format!("move_{i}") };
    let output = if i == n - 1 { "get".into() } else { format!("move_{}", i + 1) };
    listed(format!("empty {input} full, full {output} empty"))
}

/// The lifts' controller. A state has a digit in base 3 for each floor, whose call is off, waiting or assigned.
fn controller(lifts: usize) -> Automaton {
    let weight = |floor: usize| 3_usize.pow(floor as u32);
    let mut steps = Vec::new();
    for calls in 0..weight(FLOORS) {
        let status = |floor| calls / weight(floor) % 3;
        for floor in 0..FLOORS {
            let after = calls - status(floor) * weight(floor) + (status(floor) + 1) % 3 * weight(floor);
            match status(floor) {
                0 => steps.push(format!("{calls} call_{floor} {after}")),
                1 => steps.extend((0..lifts).map(|i| format!("{calls} send_{i}_{floor} {after}"))),
                _ => steps.extend((0..lifts).map(|i| format!("{calls} done_{i}_{floor} {after}"))),
            }
        }
        steps.extend((0..FLOORS).all(|floor| status(floor) != 1).then(|| format!("{calls} inspect {calls}")));
    }
    steps
}

fn lift(i: usize) -> Automaton {
    let mut steps = Vec::new();
    for at in 0..FLOORS {
        steps.extend(listed(format!(
            "idle{at} inspect idle{at}, {at}to{at} open_{i} open{at}, open{at} close_{i} shut{at},
            shut{at} done_{i}_{at} idle{at}"
        )));
        for goal in 0..FLOORS {
            steps.push(format!("idle{at} send_{i}_{goal} {at}to{goal}"));
            let nearer = goal.clamp(at.saturating_sub(1), at + 1);
            steps.extend((goal != at).then(|| format!("{at}to{goal} tau {nearer}to{goal}")));
        }
    }
    steps
}
