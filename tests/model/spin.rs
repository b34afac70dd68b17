//! SPIN, given the Promela that `verify` writes, reaches the same verdict.

use harness::{Ended, Folder, Running};

use crate::{PHILOSOPHERS, QUEUE, aut, changed, verify};

/// Asserts that `verify` with these `options` finds `kind`, and that SPIN agrees.
pub fn assert_agree(folder: &Folder, options: &str, kind: &str) {
    assert_eq!(verify(folder, &format!("{options} --emit-promela m.pml")).kind, kind);
    for step in [&["spin", "-a", "m.pml"][..], &["gcc", "-w", "-DSAFETY", "-o", "pan", "pan.c"]] {
        let Ended { status, output, errors } = folder.start(step).finish();
        assert_eq!(status, 0, "{output}{errors}{}", folder.read("m.pml"));
    }
    // SPIN stops at the first fault of any kind, and `verify` puts a deadlock before an invariant.
    let (options, expected) = match kind {
        "ok" => ("-w16", "errors: 0"),
        "deadlock" => ("-w16 -A", "pan:1: invalid end state"),
        _ => ("-w16", "pan:1: assertion violated"),
    };
    let Ended { status, output, .. } = Running::start(folder.command("./pan").args(options.split(' '))).finish();
    assert!(status >= 0, "SPIN's verifier has crashed: {output}");
    assert!(output.contains(expected) && !output.contains("depth too small"), "{kind}: {output}");
}

fn assert_agree_on_model(model: &str, kind: &str) {
    assert_agree(&Folder::with(&[("m.model", model)]), "m.model", kind);
}

#[test]
fn on_rendezvous() {
    assert_agree_on_model(PHILOSOPHERS, "ok");
    assert_agree_on_model(&changed(PHILOSOPHERS, "FIXED = 1", "FIXED = 0"), "deadlock");
    assert_agree_on_model(&changed(PHILOSOPHERS, "{ return which == i } success held", "success held"), "deadlock");
}

#[test]
fn on_buffers_and_invariants() {
    assert_agree_on_model(QUEUE, "ok");
    assert_agree_on_model(&changed(QUEUE, "buffer 4", "buffer 5"), "invariant");
    assert_agree_on_model(&changed(QUEUE, "after done", "after wire.receive"), "invariant");
}

#[test]
fn on_quantifiers() {
    assert_agree_on_model(&changed(PHILOSOPHERS, "N = 3", "N = 4"), "invariant");
    assert_agree_on_model(&changed(PHILOSOPHERS, "(i + 1) % N }", "i + 1 }"), "undefined");
}

#[test]
fn on_faults() {
    assert_agree_on_model(&changed(QUEUE, "next <= 20", "next <= 21"), "range");
    assert_agree_on_model(&changed(QUEUE, "n == expected and", "n == expected and 9 / (n - 7) < 99 and"), "undefined");
}

#[test]
fn on_automata() {
    let folder = Folder::with(&[
        ("a.aut", &aut("0 go */ 1; 1 tau 2; 2 in 3; 3 out 0")),
        ("b.aut", &aut("0 go */ 1; 1 out 0; 1 out 1; 1 go */ 1")),
        ("c.aut", &aut("0 go */ 1; 1 out 0; 1 out 2")),
        ("turns.aut", &aut("0 in 1; 1 out 0")),
        ("once.aut", &aut("0 in 1")),
        ("left.dot", "digraph { a -> b [label=x]; b [shape=doublecircle] }"),
        ("right.dot", "digraph { a -> b [label=\"-x\"]; b [shape=doublecircle] }"),
    ]);
    assert_agree(&folder, "a.aut b.aut --safety turns.aut", "ok");
    assert_agree(&folder, "a.aut b.aut --safety once.aut", "safety");
    assert_agree(&folder, "a.aut b.aut c.aut", "deadlock");
    assert_agree(&folder, "--sync ccs left.dot right.dot", "ok");
}

#[test]
fn what_32_bits_would_get_wrong_is_refused() {
    let folder = Folder::with(&[("m.model", &changed(QUEUE, "next <= 20", "next * 1000000000 <= 20000000000"))]);
    assert_eq!(verify(&folder, "m.model").kind, "ok");
    let Ended { status, errors: error, .. } = folder.run("verify m.model --emit-promela m.pml");
    assert!(status == 2 && error.contains("m.model:8:") && error.contains("may not fit 32 bits"), "{error}");
}
