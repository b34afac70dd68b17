//! Writes a Rust program from a seed. For each of its types, functions return a value, take one, and take a reference.

use std::fmt::Write;

use super::{CALLS, Program, Sample, Type, all, listed};
use crate::random::Random;

const TYPES: usize = 30;

const PRELUDE: &str = "#![allow(warnings)]
use std::convert::Infallible;
#[inline(always)]
fn hide<T>(value: T) -> T { let value = std::mem::ManuallyDrop::new(value); unsafe { std::ptr::read_volatile(&*value) } }
#[inline(never)]
fn escape<T>(value: &T) { unsafe { std::arch::asm!(\"/* {0} */\", in(reg) value as *const T) } }
fn leak<T>(value: T) -> &'static T { Box::leak(Box::new(value)) }
";

const SCALARS: [(&str, &[&str]); 12] = [
    ("bool", &["false", "true"]),
    ("u8", &["0", "2", "255"]),
    ("i8", &["-128", "0", "1"]),
    ("i16", &["-300", "0", "7"]),
    ("u32", &["0", "4000000000", "1"]),
    ("i32", &["-1", "0", "70000"]),
    ("u64", &["0", "1", "18446744073709551615"]),
    ("i64", &["-5000000000", "0", "2"]),
    ("f32", &["1.5", "-2.25"]),
    ("f64", &["0.0", "-7.5", "1e100"]),
    ("char", &["'a'", "'Z'"]),
    ("&'static str", &["\"\"", "\"text\""]),
];

/// Types that matter to the layout, but that a property cannot read.
const OPAQUE: [(&str, &str); 6] = [
    ("()", "()"),
    ("u128", "1 << 64"),
    ("std::num::NonZeroU32", "std::num::NonZeroU32::new(256).unwrap()"),
    ("std::num::NonZeroU128", "std::num::NonZeroU128::new(1 << 64).unwrap()"),
    ("std::mem::MaybeUninit<u32>", "std::mem::MaybeUninit::new(1)"),
    ("std::sync::atomic::AtomicU32", "std::sync::atomic::AtomicU32::new(1)"),
];

/// The ways to use a result, which leave the optimiser free to drop more or less of it. `CALL` is the call.
const USES: [&str; 6] =
    ["escape(&CALL)", "escape(&CALL)", "escape(&CALL)", "escape(&TAKEN)", "escape(&PASSED)", "escape(&PART)"];

struct Generator {
    random: Random,
    program: Program,
    declared: usize,
}

pub fn generate(seed: u64) -> Program {
    let program = Program { source: PRELUDE.to_owned(), ..Program::default() };
    let mut generator = Generator { random: Random { state: seed }, program, declared: 0 };
    let calls: String = (0..TYPES).map(|number| generator.add_functions(number)).collect();
    let main = format!("fn main() {{\n for k in 0..hide({CALLS}) {{\n{calls} }}\n println!(\"done\");\n}}\n");
    Program { source: generator.program.source + &main, ..generator.program }
}

impl Generator {
    /// Adds the functions for one type, and returns the statements that call them.
    fn add_functions(&mut self, number: usize) -> String {
        let depth = 1 + self.random.below(3) / 2;
        // To DWARF, a function returns nothing if its result has no size.
        let has_size =
            |(type_, _): &(Type, String)| type_.samples.iter().any(|it| it.source != type_.samples[0].source);
        let (type_, part) = std::iter::repeat_with(|| self.composite(depth)).find(has_size).unwrap();
        let name = &type_.name;
        let arms = type_.samples.iter().enumerate().map(|(k, sample)| format!("{k} => {},", sample.source));
        let value = format!("match k {{ {} _ => unreachable!() }}", String::from_iter(arms));
        let convention = if name.starts_with('T') && self.random.below(6) == 0 { "extern \"C\"" } else { "" };
        // Each function does something of its own, or identical ones would be merged.
        writeln!(
            self.program.source,
            "#[inline(always)] fn value{number}(k: u32) -> {name} {{ {value} }}
#[inline(never)] {convention} fn make{number}(k: u32) -> {name} {{ hide({number}u16); value{number}(k) }}
#[inline(never)] fn pass{number}(k: u32) -> {name} {{ make{number}(k) }}
#[inline(never)] fn take{number}(value: {name}, k: u32) {{ hide({number}u8); hide(k); hide(value); }}
#[inline(never)] fn look{number}(value: &{name}, k: u32) {{ hide({number}u32); hide(k); escape(value); }}"
        )
        .unwrap();
        let checks = [
            ("result", format!("after prog::make{number}(k)"), "ret"),
            ("parameter", format!("prog::take{number}(k)"), "value"),
            ("field", format!("prog::look{number}(k)"), "(*value)"),
        ];
        for (kind, event, path) in checks {
            self.program.require(kind, &number.to_string(), &event, &type_.condition_on(path));
        }
        let used = (self.random.pick(&USES).replace("PART", &part))
            .replace("CALL", &format!("make{number}(k)"))
            .replace("PASSED", &format!("pass{number}(k)"))
            .replace("TAKEN", &format!("hide(make{number} as {convention} fn(_) -> _)(k)"));
        let take = self.random.pick(&["take#", "hide(take# as fn(_, _))"]).replace('#', &number.to_string());
        format!("  {used}; {take}(value{number}(k), k); hide(look{number} as fn(&_, _))(&value{number}(k), k);\n")
    }

    fn any(&mut self, depth: usize) -> Type {
        match self.random.below(12) {
            0..=3 if depth > 0 => self.composite(depth).0,
            4 => {
                let (name, source) = self.random.pick(&OPAQUE);
                Type::new(name, |_| Sample::new(source, "true"))
            }
            5 => {
                let inner = self.scalar();
                wrap(format!("&'static {}", inner.name), &inner, "leak(#)", "(*@)")
            }
            6 if self.random.below(2) == 0 => {
                let inner = self.scalar();
                wrap(format!("[{}; 2]", inner.name), &inner, "[#, #]", "@[1]")
            }
            7 => self.structure(1, 0),
            _ => self.scalar(),
        }
    }

    fn scalar(&mut self) -> Type {
        let (name, literals) = self.random.pick(&SCALARS);
        wrap(name.to_owned(), &Type::of_literals(name, literals, &mut self.random), "hide(#)", "@")
    }

    fn several(&mut self, count: usize, depth: usize) -> Vec<Type> {
        (0..count).map(|_| self.any(depth)).collect()
    }

    /// A type that is made of others, and an expression that uses only a part of the value `CALL` of that type.
    fn composite(&mut self, depth: usize) -> (Type, String) {
        let count = 1 + self.random.below(3);
        match self.random.below(8) {
            0 => (self.structure(count, depth - 1), "CALL.0".to_owned()),
            1 => {
                let fields = self.several(count.max(2), depth - 1);
                let name = format!("({})", listed(fields.iter().map(|field| field.name.clone())));
                (Type::new(name, |k| product("", &fields, k, "@", false)), "CALL.1".to_owned())
            }
            2 | 3 => {
                let variants = [("None", Vec::new()), ("Some", self.several(1, depth - 1))];
                (sum(format!("Option<{}>", variants[1].1[0].name), "Option", &variants), "CALL.is_some()".to_owned())
            }
            4 | 5 => {
                let variants = ["Ok", "Err"].map(|name| (name, self.several(1, depth - 1)));
                let name = format!("Result<{}, {}>", variants[0].1[0].name, variants[1].1[0].name);
                (sum(name, "Result", &variants), "CALL.is_ok()".to_owned())
            }
            _ => (self.enumeration(depth - 1), "std::mem::discriminant(&CALL)".to_owned()),
        }
    }

    fn new_name(&mut self) -> String {
        self.declared += 1;
        format!("T{}", self.declared)
    }

    fn structure(&mut self, count: usize, depth: usize) -> Type {
        let fields = self.several(count, depth);
        let name = self.new_name();
        let repr = self.random.pick(&["", "", "", "", "", "#[repr(C)]", "#[repr(align(8))]"]);
        let types = listed(fields.iter().map(|field| field.name.clone()));
        writeln!(self.program.source, "{repr} struct {name}({types});").unwrap();
        Type::new(&name, |k| product(&name, &fields, k, "@", false))
    }

    fn enumeration(&mut self, depth: usize) -> Type {
        let most_fields = self.random.pick(&[0, 1, 1, 1, 2]);
        let mut variants = Vec::new();
        for name in &["A", "B", "Named", "D"][..1 + self.random.below(CALLS)] {
            let count = self.random.below(most_fields + 2).min(most_fields);
            variants.push((*name, self.several(count, depth)));
        }
        let repr = self.random.pick(&["", "", "", "", "#[repr(u8)]", "#[repr(i16)]", "#[repr(C)]"]);
        let mut declarations = Vec::from_iter(variants.iter().map(|(name, fields)| {
            let types = fields.iter().map(|field| field.name.clone());
            match *name {
                _ if fields.is_empty() => name.to_string(),
                "Named" => format!("Named {{ {} }}", listed(types.enumerate().map(|(n, it)| format!("f{n}: {it}")))),
                _ => format!("{name}({})", listed(types)),
            }
        }));
        if most_fields == 0 && repr != "#[repr(u8)]" {
            declarations[0] += self.random.pick(&["", " = -2", " = -200", " = 126", " = 254"]);
        } else if self.random.below(4) == 0 {
            declarations.insert(self.random.below(declarations.len() + 1), "Never(Infallible)".to_owned());
        }
        let name = self.new_name();
        writeln!(self.program.source, "{repr} enum {name} {{ {} }}", listed(declarations)).unwrap();
        sum(name.clone(), &name, &variants)
    }
}

/// The type `name`, whose values `source` makes from one of `inner` in place of `#`, which is then at `path`.
fn wrap(name: String, inner: &Type, source: &str, path: &str) -> Type {
    Type::new(name, |k| Sample::new(source.replace('#', &inner.samples[k].source), inner.samples[k].condition_on(path)))
}

/// The value for the call `k` of a tuple, struct or variant, which is at `path`.
fn product(constructor: &str, fields: &[Type], k: usize, path: &str, is_named: bool) -> Sample {
    let name = |number: usize| if is_named { format!("f{number}") } else { number.to_string() };
    let samples = || fields.iter().map(|field| &field.samples[k]).enumerate();
    let source = match fields {
        [] => constructor.to_owned(),
        _ if is_named => {
            format!("{constructor} {{ {} }}", listed(samples().map(|(n, it)| format!("f{n}: {}", it.source))))
        }
        _ => format!("{constructor}({})", listed(samples().map(|(_, it)| it.source.clone()))),
    };
    Sample::new(source, all(samples().map(|(number, it)| it.condition_on(&format!("{path}.{}", name(number))))))
}

/// The enum `name`, whose values take its `variants` in turn. `owner` is the name without type arguments.
fn sum(name: String, owner: &str, variants: &[(&str, Vec<Type>)]) -> Type {
    // Enums inside each other must not change their variants in step, or half of the combinations would never occur.
    let pace = 1 + usize::from(variants.len() == 2 && name.len().is_multiple_of(2));
    Type::new(name, |k| {
        let (chosen, fields) = &variants[k / pace % variants.len()];
        let path = format!("@.{chosen}");
        let Sample { source, condition } = product(&format!("{owner}::{chosen}"), fields, k, &path, *chosen == "Named");
        let payload = if let [only] = &fields[..] { only.samples[k].condition_on(&path) } else { condition };
        let tests = variants.iter().map(|(other, _)| format!("(@ is {other}) == {}", other == chosen));
        Sample::new(source, all(tests.chain([payload])))
    })
}
