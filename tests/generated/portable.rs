//! Writes one program in C++, Rust or Go from a seed. It has the functions and logs of a `Program`.
//!
//! The templates are in the syntax that the three languages share. `LET` declares a constant and `VAR` a variable.
//! An index that is not a constant is in parentheses.

use std::fmt::Write;

use crate::program::FUNCTIONS;
use crate::random::Random;

#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    Cxx,
    Rust,
    Go,
}

const CXX: &str = r#"#define OPAQUE __attribute__((noinline, weak))
typedef unsigned u32;
struct Log { u32 calls, sum; };
u32 input[256], cells[64], sink;
OPAQUE u32 other(u32 x) { sink += x; return x + 1; }
OPAQUE void finish() { sink = 0; }
"#;

const RUST: &str = r#"#![allow(warnings)]
pub struct Log { calls: u32, sum: u32 }
#[no_mangle] static mut input: [u32; 256] = [0; 256];
#[no_mangle] static mut cells: [u32; 64] = [0; 64];
#[no_mangle] static mut sink: u32 = 0;
#[inline(never)] unsafe fn other(x: u32) -> u32 { sink += std::hint::black_box(x); std::hint::black_box(x + 1) }
#[inline(never)] unsafe fn finish() { sink = std::hint::black_box(0); }
"#;

const GO: &str = r#"package main
type u32 = uint32
type Log struct { calls, sum u32 }
var input [256]u32
var cells [64]u32
var sink u32
//go:noinline
func other(x u32) u32 { sink += x; return x + 1 }
//go:noinline
func finish() { sink = 0 }
"#;

/// What a function does with `x` after it has logged it.
const BODIES: [&str; 9] = [
    "return x * x;",
    "LET y = x ^ (x >> 7);\nreturn y * 40503;",
    "if (x % 2 == 1) {\nreturn 3 * x + k;\n}\nreturn x / 2;",
    "if (x % 3 == 0) {\ncells[1] += x;\n}\nreturn x * x + k;",
    "VAR i = x % 4;\nWHILE (i > 0) {\ncells[(i)] += x;\ni -= 1;\n}\nreturn x * x;",
    "return other(x + k);",
    "if (x % 5 != 0) {\nreturn x * x;\n}\nreturn other(k) / 7;",
    "LET y = other(x);\ncells[1] = y;\nreturn y * k;",
    "return EARLIER(x ^ 5, k) * x;",
];

/// The bodies of callers, which have a size `n` and a result `s`.
const CALLERS: [&str; 14] = [
    "LET r = CALL(n, 3);\nif (r % 4 == 1) {\ns = other(r);\n}",
    "VAR i = n % 8;\nWHILE (i > 0) {\nLET r = CALL(s, i);\ns = r ^ i;\ni -= 1;\n}",
    "s = CALL(n, 3);",
    "LET r = CALL(input[(n)], 3);\ns = other(r) + r;",
    "LET a = CALL(n, 3);\nLET b = CALL(a, 5);\ns = other(a) + other(b);",
    "s = CALL(n, 3);\nLOG.calls += 2;\ncells[1] = s;",
    "s = CALL(n, 3);\ncells[1] = 7;\ns += other(s);",
    "VAR i = n;\nWHILE (i > 0) {\ns += CALL(input[(i)], 3);\ni -= 1;\n}",
    "VAR i = n;\nWHILE (i > 0) {\nLET r = CALL(i + s, 3);\ns += other(r);\ni -= 1;\n}",
    "VAR i = n;\nWHILE (i > 0) {\nif (input[(i)] % 4 > 1) {\ns ^= CALL(i, n);\n}\ni -= 1;\n}",
    "if (n % 2 == 1) {\ns = CALL(input[(n)], 3);\n} else {\ns = other(CALL(n, 5));\n}",
    "if (n > 2) {\ns = CALL(n, 3);\n} else {\ns = other(n + 3);\n}\ns += 1;",
    "if (CALL(input[(n)], 3) % 3 == 1) {\ns = other(1);\n}",
    "WHILE (CALL(input[(s)], 3) % 3 != 1 && s < 99) {\ns += 1;\n}",
];

impl Language {
    pub fn file(self) -> &'static str {
        ["prog.cpp", "prog.rs", "prog.go"][self as usize]
    }

    fn translate(self, template: &str) -> String {
        let words = [
            ("LET ", ["const u32 ", "let ", "var "]),
            ("VAR ", ["u32 ", "let mut ", "var "]),
            ("WHILE ", ["while ", "while ", "for "]),
            (")]", [")]", ") as usize]", ")]"]),
        ];
        words.iter().fold(template.to_owned(), |text, (word, all)| text.replace(word, all[self as usize]))
    }

    fn function(self, name: &str, parameters: &[&str], is_inlined: bool, body: &str) -> String {
        let list = |form: &str| Vec::from_iter(parameters.iter().map(|name| form.replace('_', name))).join(", ");
        let head = match (self, is_inlined) {
            (Language::Cxx, true) => format!("static inline u32 {name}({})", list("u32 _")),
            (Language::Cxx, false) => format!("OPAQUE u32 {name}({})", list("u32 _")),
            (Language::Rust, true) => format!("#[inline]\nunsafe fn {name}({}) -> u32", list("_: u32")),
            (Language::Rust, false) => format!("#[inline(never)]\nunsafe fn {name}({}) -> u32", list("_: u32")),
            (Language::Go, true) => format!("func {name}({}) u32", list("_ u32")),
            (Language::Go, false) => format!("//go:noinline\nfunc {name}({}) u32", list("_ u32")),
        };
        format!("{head} {{\n{}\n}}\n", self.translate(body))
    }

    pub fn generate(self, seed: u64) -> String {
        let mut random = Random { state: seed };
        let mut source = [CXX, RUST, GO][self as usize].to_owned();
        let mut calls = String::new();
        for number in 0..FUNCTIONS {
            let log = format!("log_{number}");
            let declarations = [
                format!("Log {log};"),
                format!("#[no_mangle] static mut {log}: Log = Log {{ calls: 0, sum: 0 }};"),
                format!("var {log} Log"),
            ];
            writeln!(source, "{}", declarations[self as usize]).unwrap();
            // The last body calls the function before this one, which the first does not have.
            let earlier = format!("f{}", number.saturating_sub(1));
            let body = random.pick(&BODIES[..BODIES.len() - usize::from(number == 0)]).replace("EARLIER", &earlier);
            let body = format!("{log}.calls += 1;\n{log}.sum += x;\n{body}");
            source += &self.function(&format!("f{number}"), &["x", "k"], true, &body);
            // A result can be checked only if all of the function's callers keep it in a variable.
            let keeps_results = random.below(2) == 0;
            let callers = Vec::from_iter(CALLERS.into_iter().filter(|body| !keeps_results || body.contains("LET")));
            for caller in 0..=random.below(2) {
                let body = random.pick(&callers).replace("CALL", &format!("f{number}")).replace("LOG", &log);
                let name = format!("caller{number}_{caller}");
                source += &self.function(&name, &["n"], false, &format!("VAR s = n;\n{body}\nreturn s;"));
                writeln!(calls, "other({name}(other(n * n)));").unwrap();
            }
        }
        let fill = "VAR i = n;\nWHILE (i < 256) {\ninput[(i)] = other((i * 2654435761) >> 12);\ni += 1;\n}";
        source += &self.function("fill", &["n"], false, &format!("{fill}\nreturn n;"));
        source += &self.function("play", &["n"], false, &format!("{calls}return n;"));
        let main = "fill(0);\nplay(0);\nplay(1);\nplay(2);\nplay(3);\nplay(6);\nfinish();";
        source
            + &match self {
                Language::Cxx => format!("int main() {{\n{main}\n}}\n"),
                Language::Rust => {
                    format!("fn main() {{ unsafe {{\n{main}\n}} }}\n")
                }
                Language::Go => format!("func main() {{\n{main}\n}}\n"),
            }
    }
}
