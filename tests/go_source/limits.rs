//! No long chain of declarations or operators overflows the analyser's stack. Each is analysed, or refused with its
//! position in the source.

use harness::Folder;

use crate::{MANIFEST, analyse, interactions};

/// Whether a program with these declarations and statements is analysed.
fn is_analysed(declarations: &str, statements: &str) -> bool {
    let text = format!(
        "package main\n{declarations}\nfunc worker(c chan int) {{\n{statements}\nc <- 1\n}}\n\
         func main() {{ c := make(chan int); go worker(c); <-c }}\n"
    );
    match analyse(Folder::with(&[MANIFEST, ("main.go", &text)]).root()) {
        Ok(analysis) => interactions(&analysis) == ["worker->main:int"] || panic!("the message was not found"),
        Err(error) => {
            assert!(error.to_string().contains("main.go:"), "{error:#}");
            false
        }
    }
}

/// Lines in which `THIS` is a number and `NEXT` the one after it.
fn numbered(line: &str, numbers: impl Iterator<Item = usize>) -> String {
    numbers.map(|n| line.replace("THIS", &n.to_string()).replace("NEXT", &(n + 1).to_string()) + "\n").collect()
}

#[test]
fn a_chain_is_analysed_up_to_its_limit_and_refused_beyond() {
    let declarations =
        "type T struct { f *T; s []T }\nfunc (t *T) m() *T { return t }\nvar t *T\nvar n int\nvar b bool";
    for (start, link, end, longest) in [
        ("n = n", " + n", "", 99_000),
        ("b = b", " &&\n b", "", 99_000),
        ("t = t", ".m()", "", 490),
        ("t = t", ".f", "", 990),
        ("_ = t", ".s[0]", "", 490),
        ("b = ", "!", "b", 990),
        ("_ = ", "*&", "n", 490),
        ("var _ ", "func() ", "", 60),
        ("", "l:\n", "n++", 9_900),
    ] {
        let chain = |length| format!("{start}{}{end}", link.repeat(length));
        assert!(is_analysed(declarations, &chain(longest)), "{link}");
        assert!(!is_analysed(declarations, &chain(2 * longest)), "{link}");
    }
}

#[test]
fn else_if_has_no_limit() {
    let chain = "if m := n; m == 0 {\nn++\n} else ".repeat(110_000) + "{\n}";
    assert!(is_analysed("var n int", &chain));
}

#[test]
fn nesting_that_the_parser_does_not_count_is_refused_too() {
    for (open, close) in [("switch {\ndefault:\n", "}\n"), ("if func() bool {\n", "}() {}\n")] {
        let nest = |depth| open.repeat(depth) + &close.repeat(depth);
        assert!(is_analysed("", &nest(20)), "{open}");
        assert!(!is_analysed("", &nest(50_000)), "{open}");
    }
}

#[test]
fn a_chain_of_declarations_is_refused_in_either_order() {
    for line in ["const aTHIS = aNEXT", "var aTHIS = aNEXT", "type aTHIS []aNEXT"] {
        assert!(is_analysed(&numbered(line, 0..5_000), ""), "{line}");
        assert!(!is_analysed(&numbered(line, 0..30_000), ""), "{line}");
    }
    for line in ["type aTHIS = map[aNEXT]aNEXT", "type aTHIS struct { *aNEXT }", "type aTHIS [1]aNEXT"] {
        assert!(is_analysed(&numbered(line, (0..90).rev()), "var v a0 = nil; v.f()"), "{line}");
        assert!(!is_analysed(&numbered(line, (0..1_000).rev()), ""), "{line}");
    }
}
