//! Writes a Go program from a seed. Its functions have several results, behind parameters that may fill the stack.

use std::fmt::Write;

use super::{CALLS, Program, Sample, Type, all, listed};
use crate::random::Random;

const FUNCTIONS: usize = 24;

const PRELUDE: &str = r#"package main

import "os"

type Receiver struct{ a, b int }
type Generic[T any] struct{ a T }

var sink func()

func leak[T any](value T) *T { return &value }
"#;

const SCALARS: [(&str, &[&str]); 9] = [
    ("bool", &["false", "true"]),
    ("int8", &["-128", "0", "1"]),
    ("uint16", &["65535", "0", "7"]),
    ("int32", &["-1", "0", "70000"]),
    ("int", &["-5000000000", "0", "2"]),
    ("uint64", &["0", "1", "18446744073709551615"]),
    ("float32", &["1.5", "-2.25"]),
    ("float64", &["0.0", "-7.5", "1e100"]),
    ("string", &["\"\"", "\"text\""]),
];

/// Types that matter to the layout, but that are not read.
const OPAQUE: [(&str, &str); 3] = [("struct{}", "struct{}{}"), ("[0]int", "[0]int{}"), ("complex128", "1i")];

/// The kinds of function: how each is declared, how it is called, and how a property names it. `#` is its number.
const KINDS: [(&str, &str, &str); 6] = [
    ("f#", "f#", "main.f#"),
    ("f#", "f#", "main.f#"),
    ("(r Receiver) f#", "Receiver{}.f#", "main.Receiver.f#"),
    ("(r *Receiver) f#", "new(Receiver).f#", "main.(*Receiver).f#"),
    ("f#[T any]", "f#[string]", "main.f#"),
    ("(r *Generic[T]) f#", "new(Generic[int]).f#", "main.(*Generic).f#"),
];

pub fn generate(seed: u64) -> Program {
    let mut random = Random { state: seed };
    let mut program = Program { source: PRELUDE.to_owned(), ..Program::default() };
    let calls: String = (0..FUNCTIONS).map(|number| add_function(&mut program, number, &mut random)).collect();
    let main =
        format!("func main() {{\nfor k := 0; k < {CALLS}; k++ {{\n{calls}}}\nos.Stdout.WriteString(\"done\\n\")\n}}");
    Program { source: program.source + &main, ..program }
}

/// Adds a function and its properties, and returns the statement that calls it.
fn add_function(program: &mut Program, number: usize, random: &mut Random) -> String {
    let mut several = |least: usize| Vec::from_iter((0..least + random.below(5)).map(|_| any(2, random)));
    let (parameters, results) = (several(0), several(1));
    let (declared, called, named) = random.pick(&KINDS);
    let [declared, called, named] = [declared, called, named].map(|it| it.replace('#', &number.to_string()));
    let has_blanks = random.below(4) == 0;
    let is_named = random.below(2) == 0;
    let names = |prefix: &str, count: usize, random: &mut Random| {
        let name = |n| if has_blanks && random.below(2) == 0 { "_".to_owned() } else { format!("{prefix}{n}") };
        Vec::from_iter((0..count).map(name))
    };
    let parameter_names = names("p", parameters.len(), random);
    let result_names = if is_named { names("r", results.len(), random) } else { vec![String::new(); results.len()] };
    let declarations = |names: &[String], types: &[Type]| {
        listed(names.iter().zip(types).map(|(name, type_)| format!("{name} {}", type_.name)))
    };
    let values = |types: &[Type], k: usize| listed(types.iter().map(|type_| type_.samples[k].source.clone()));
    let returns = |shift| {
        String::from_iter((0..CALLS).map(|k| format!("case {k}: return {}\n", values(&results, (k + shift) % CALLS))))
    };
    let assignments = (0..CALLS).map(|k| format!("case {k}: {} = {}\n", result_names.join(", "), values(&results, k)));
    let assign = format!("switch k {{\n{}}}", String::from_iter(assignments));
    let body = match random.below(5) {
        0 if is_named && !has_blanks => format!("defer func() {{ {assign} }}()\nswitch k {{\n{}}}", returns(1)),
        1 if is_named && !has_blanks => format!("defer func() {{ recover(); {assign} }}()"),
        2 if is_named => format!("sink = func() {{ {assign} }}\nswitch k {{\n{}}}", returns(0)),
        3 => format!("defer func() {{ sink = nil }}()\nswitch k {{\n{}}}", returns(0)),
        _ => format!("switch k {{\n{}}}", returns(0)),
    };
    let signature =
        format!("(k int, {}) ({})", declarations(&parameter_names, &parameters), declarations(&result_names, &results));
    writeln!(program.source, "\n//go:noinline\nfunc {declared}{signature} {{\n{body}\npanic(k)\n}}").unwrap();

    // DWARF may omit blank parameters and dictionaries, and the results on the stack can then be anywhere.
    let kind = if has_blanks || declared.contains('[') { "doubtful" } else { "result" };
    for (position, (result, name)) in results.iter().zip(&result_names).enumerate() {
        let paths = [format!("(ret {position})"), name.clone()].into_iter().filter(|path| path.len() > 1);
        let condition = all(paths.map(|path| result.condition_on(&path)));
        program.require(kind, &format!("{number}_{position}"), &format!("after {named}(k)"), &condition);
    }
    format!("{called}(k, {})\n", values(&parameters, 0))
}

fn any(depth: usize, random: &mut Random) -> Type {
    let choice = random.below(if depth == 0 { 8 } else { 13 });
    match choice {
        0 => {
            let (name, source) = random.pick(&OPAQUE);
            Type::new(name, |_| Sample::new(source, "true"))
        }
        1 => Type::new("error", |k| {
            [Sample::new("error(nil)", "@ == nil"), Sample::new("os.ErrExist", "@ != nil")][k % 2].clone()
        }),
        2..8 => {
            let (name, literals) = random.pick(&SCALARS);
            Type::of_literals(name, literals, random)
        }
        8 | 9 => {
            let fields = Vec::from_iter((0..1 + random.below(4)).map(|_| any(depth - 1, random)));
            let declarations = fields.iter().enumerate().map(|(number, field)| format!("f{number} {};", field.name));
            let name = format!("struct{{ {} }}", String::from_iter(declarations));
            Type::new(&name, |k| {
                let samples = || fields.iter().map(|field| &field.samples[k]);
                let conditions = samples().enumerate().map(|(number, it)| it.condition_on(&format!("@.f{number}")));
                Sample::new(format!("{name}{{{}}}", listed(samples().map(|it| it.source.clone()))), all(conditions))
            })
        }
        _ => {
            let element = any(depth - 1, random);
            let (prefix, source, path) = random.pick(&[
                ("[1]", "[1]T{#}", "@[0]"),
                ("[2]", "[2]T{1: #}", "@[1]"),
                ("[]", "[]T{2: #}", "@[2]"),
                ("*", "leak[T](#)", "(*@)"),
            ]);
            Type::new(format!("{prefix}{}", element.name), |k| {
                let sample = &element.samples[k];
                Sample::new(source.replace('T', &element.name).replace('#', &sample.source), sample.condition_on(path))
            })
        }
    }
}
