//! Writes a C program from a seed. It has several functions, each of which is logged and called in its own ways.

use std::fmt::Write;

use crate::random::Random;

pub const FUNCTIONS: usize = 12;

const PRELUDE: &str = r#"#include <stdio.h>
#ifdef __clang__
#define OPAQUE __attribute__((noinline, weak))
#else
#define OPAQUE __attribute__((noipa))
#endif
#define FIRST(x, k) other((x) + (k))
struct log { unsigned calls, sum; };
unsigned in[256], out[256], cells[64];
volatile unsigned sink, sizes[] = {0, 1, 2, 3, 7, 20, 67};
OPAQUE void note(struct log *log, unsigned x) { log->calls++, log->sum += x; }
OPAQUE unsigned other(unsigned x) { return sink = x + 1; }
OPAQUE void finish(void) { sink = 0; }
"#;

const LINKAGES: [&str; 6] = [
    "static inline",
    "static inline",
    "static inline __attribute__((always_inline))",
    "static",
    "",
    "static __attribute__((noinline))",
];

/// How the calls of a function get into its log. Each leaves the compiler a different freedom.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Logging {
    /// By a call that the compiler cannot see into.
    Opaque,
    Volatile,
    /// By sums that can be kept in registers, and vectorised.
    Plain,
    /// By stores to an array.
    Array,
    /// By the caller, so that the function itself need have no effect at all.
    Caller,
}

const LOGGINGS: [Logging; 5] = [Logging::Opaque, Logging::Volatile, Logging::Plain, Logging::Array, Logging::Caller];

/// What a function does after it has logged `x`. `EARLIER` calls the function before it.
const BODIES: [&str; 11] = [
    "return x * x;",
    "return (x ^ x >> 7) * 0x9e3779b1u;",
    "x ^= x << 13;\n  x ^= x >> 17;\n  return x * k;",
    "if (x & 1)\n    return 3 * x + k;\n  return x / 2;",
    "if (x % 3 == 0)\n    sink = x;\n  return x * x + k;",
    "for (unsigned i = 0; i < (x & 15); i++)\n    cells[i] += x;\n  return x * x;",
    "for (unsigned i = 0; i < 4; i++)\n    cells[i] ^= x + i;\n  return x * x;",
    "return other(x + k);",
    "if (__builtin_expect(x % 5 != 0, 1))\n    return x * x;\n  for (unsigned i = 0; i < x % 4; i++)\n    \
     k += other(i) / 3;\n  return other(other(k) / 7) + other(x / 9) * other(x / 11);",
    "switch (x % 6) {\n  case 0: return other(k);\n  case 1: return x * 7;\n  case 2: sink = x; break;\n  \
     case 3: return x >> 3;\n  case 4: cells[1] = x;\n  }\n  return k;",
    "return EARLIER(x ^ 5, k) * x;",
];

/// Functions whose last act is to call themselves, which compilers turn into a loop.
const RECURSIONS: [&str; 2] = [
    "if (x % 4 == 0)\n    return x * k;\n  return SELF(x - 1, k + x);",
    "if (x % 8 < 2)\n    return other(k);\n  return SELF(x - 1, k) + SELF(x - 2, k);",
];

/// The bodies of callers, which have a size `n` and a result `s`. `COUNT` is a number of rounds.
const CALLERS: [&str; 17] = [
    "s = CALL(n, 3);",
    "return CALL(n + 1, 3);",
    "s = CALL(in[n], 3);\n  s += CALL(in[n + 1], 3);",
    "for (unsigned i = 0; i < COUNT; i++)\n    s += CALL(in[i], 3);",
    "for (unsigned i = 0; i < COUNT; i++)\n    out[i] = CALL(in[i], n);",
    "for (unsigned i = 0; i < COUNT; i++)\n    s = CALL(s + in[i], 3);",
    "for (unsigned i = 0; i < COUNT; i++) {\n    sink = i;\n    s = CALL(s, 3);\n  }",
    "for (unsigned i = 0; i < COUNT; i++) {\n    s += CALL(i + n, 3);\n    other(s);\n  }",
    "for (unsigned i = 0; i < COUNT; i++)\n    if (in[i] & 2)\n      sink = CALL(in[i], 3);",
    "for (unsigned i = 0; i < COUNT; i++) {\n    if (n & 1)\n      other(i);\n    s ^= CALL(in[i], n);\n  }",
    "for (unsigned j = 0; j < n % 5; j++)\n    for (unsigned i = 0; i < COUNT; i++)\n      s += CALL(in[i] + j, 3);",
    "if (n > 2)\n    other(1);\n  s = CALL(in[n], 3);\n  if (n > 2)\n    other(2);",
    "if (n & 1)\n    sink = CALL(in[n], 3);\n  else\n    s = other(CALL(n, 5));",
    "while (CALL(in[n], 3) % 3 != 1 && n < 99)\n    n++;\n  s = n;",
    "switch (n) {\n  case 0: s = other(1); break;\n  case 1: sink = CALL(in[1], 3); break;\n  case 2: sink = 2;\n  \
     case 3: s = other(CALL(in[n], 5)); break;\n  case 7: s = 9; break;\n  }",
    "if (__builtin_expect(n == 3, 0))\n    sink = CALL(in[n], 3);\n  s = other(n);",
    "do\n    s += CALL(in[n], 3);\n  while (n-- > 0);",
];

const COUNTS: [&str; 7] = ["n", "n", "n", "3", "4", "8", "200"];

/// Replaces each `word(x, k)` in `text` by a call of function `number`.
fn write_calls(text: &str, word: &str, number: usize) -> String {
    let mut parts = text.split(word);
    let start = parts.next().unwrap().to_owned();
    parts.fold(start, |done, call| format!("{done}f{number}(PASS{number}{}", call.replacen(',', "),", 1)))
}

pub struct Function {
    pub logging: Logging,
    /// The line of the function's first statement.
    pub line: usize,
}

/// Function N is called `fN`, has the parameter `x`, and is logged in `log_N`. The program calls `finish` when the logs
/// are complete, and then prints how often each function was called, one number to a line.
pub struct Program {
    pub source: String,
    pub functions: Vec<Function>,
}

impl Program {
    pub fn generate(seed: u64) -> Program {
        let mut random = Random { state: seed };
        let mut program = Program { source: PRELUDE.to_owned(), functions: Vec::new() };
        let mut calls = String::new();
        let mut sums = String::new();
        let mut prints = String::new();
        for number in 0..FUNCTIONS {
            let logging = program.add_function(number, &mut random);
            for caller in 0..=random.below(2) {
                let body = random.pick(&CALLERS).replace("COUNT", random.pick(&COUNTS));
                let body = write_calls(&body, "CALL", number);
                let head = format!("OPAQUE unsigned caller{number}_{caller}(unsigned n)");
                writeln!(program.source, "{head} {{\n  unsigned s = n;\n  {body}\n  return s;\n}}").unwrap();
                writeln!(calls, "    caller{number}_{caller}(sizes[i]);").unwrap();
            }
            if logging == Logging::Array {
                let sum = format!("log_{number}.sum += values{number}[i]");
                writeln!(sums, "  for (unsigned i = 0; i < log_{number}.calls; i++)\n    {sum};").unwrap();
            }
            writeln!(prints, r#"  printf("%u\n", log_{number}.calls);"#).unwrap();
        }
        let fill = "for (unsigned i = 0; i < 256; i++)\n    in[i] = other(i * 2654435761u >> 12);";
        let run = format!("for (unsigned i = 0; i < 7; i++) {{\n{calls}  }}");
        writeln!(program.source, "\nint main(void) {{\n  {fill}\n  {run}\n{sums}  finish();\n{prints}}}").unwrap();
        program
    }

    /// Writes the function, its log, and the macro `PASSN` through which callers pass it `x`.
    fn add_function(&mut self, number: usize, random: &mut Random) -> Logging {
        let log = format!("log_{number}");
        let logging = random.pick(&LOGGINGS);
        let linkage = random.pick(&LINKAGES);
        let is_recursive = random.below(12) == 0 && !linkage.contains("always_inline") && logging != Logging::Caller;
        let body = if is_recursive { random.pick(&RECURSIONS) } else { random.pick(&BODIES) };
        let body = match number.checked_sub(1) {
            Some(earlier) => write_calls(body, "EARLIER", earlier),
            None => body.replace("EARLIER", "FIRST"),
        };
        let body = body.replace("SELF", &format!("f{number}"));

        let qualifier = if logging == Logging::Volatile { "volatile " } else { "" };
        writeln!(self.source, "\n{qualifier}struct log {log};\nunsigned values{number}[1 << 17];").unwrap();
        let argument = match logging {
            Logging::Caller => format!("({{ unsigned x_ = x; {log}.calls++, {log}.sum += x_; x_; }})"),
            _ => "(x)".to_owned(),
        };
        writeln!(self.source, "#define PASS{number}(x) {argument}").unwrap();
        writeln!(self.source, "{linkage} unsigned f{number}(unsigned x, unsigned k) {{").unwrap();
        self.functions.push(Function { logging, line: self.source.lines().count() + 1 });
        let statement = match logging {
            Logging::Opaque => format!("  note(&{log}, x);\n"),
            Logging::Volatile | Logging::Plain => format!("  {log}.calls += 1;\n  {log}.sum += x;\n"),
            Logging::Array => format!("  values{number}[{log}.calls++] = x;\n"),
            Logging::Caller => String::new(),
        };
        writeln!(self.source, "{statement}  {body}\n}}").unwrap();
        logging
    }
}
