//! DOT as people and Graphviz write it, and pictures.

use propmon::internals::automata::dot::{self, Document};
use propmon::internals::automata::{Builder, Lts, svg};
use proptest::prelude::*;

use crate::automata::{automaton, equivalent, seeded};

fn read(text: &str) -> Result<Lts<String>, String> {
    let document = Document::parse("test.dot", text);
    document.and_then(|document| document.to_lts(|label| Ok(Some(label.to_owned())))).map_err(|error| error.to_string())
}

/// Each edge as `from label to`, with a star after a final target.
fn edges(text: &str) -> Vec<String> {
    let lts = read(text).unwrap();
    let star = |state| if lts.is_final(state) { "*" } else { "" };
    let shown = |from, (label, to): (Option<&String>, _)| format!("{from} {} {to}{}", label.unwrap(), star(to));
    lts.states().flat_map(|from| lts.moves(from).map(move |step| shown(from, step))).collect()
}

#[test]
fn the_start_is_marked_or_first_and_finals_are_marked_or_all() {
    assert_eq!(edges("digraph { a -> b [label=x]; b -> a [label=y] }"), ["0 x 1*", "1 y 0*"]);
    let marked = r#"digraph { node [shape=doublecircle]; a; node [shape=circle]
        a -> b [label=x]; b -> a [label=y]; "" [shape=none]; "" -> b }"#;
    assert_eq!(edges(marked), ["0 y 1*", "1 x 0"]);
}

#[test]
fn the_whole_language_is_read() {
    let text = "\u{feff}# 1 \"cpp\"\r\nstrict DiGraph \"g\" { /* c */ rankdir=LR; graph [bb=\"0,0\"];\r\n\
        subgraph cluster_0 { edge [label=x] a:n -> {b c} }\r\n\
        b -> 1.5 -> a [color=red][label=<<b>p-&gt;q</b>>] // d\r\n\
        b -> c [style=invis]\r\n\
        c -> c [label=\"lo\\\r\nng\" + \" \\\"one\\\"\\ntwo\\l\"]; }";
    assert_eq!(edges(text), ["0 x 1*", "0 x 2*", "1 p->q 3*", "2 long \"one\" 2*", "2 two 2*", "3 p->q 0*"]);
}

#[test]
fn a_mistake_gets_its_file_line_and_cause() {
    for (text, line, cause) in [
        ("", 1, "expected `digraph`"),
        ("digraph {}", 1, "no nodes"),
        ("digraph {\na -> b [label=x]\n", 2, "closing `}`"),
        ("graph {\na -- b }", 2, "direction"),
        ("digraph {\na -> b [label=p->q:t] }", 2, "double quotes"),
        ("digraph {\na -> b [label=\"x] }", 2, "never closed"),
        ("digraph {\n\na -> ; }", 3, "expected a name"),
        ("digraph { a -> b [label=x]\nb -> a }", 2, "no label"),
        ("digraph { a }\ndigraph { b }", 2, "one graph"),
        (&format!("digraph {}{}", "{".repeat(100), "}".repeat(100)), 1, "nested"),
        (&format!("digraph {}", "{".repeat(100_000)), 1, "nested"),
    ] {
        let error = read(text).unwrap_err();
        assert!(error.contains(&format!("test.dot:{line}:")) && error.contains(cause), "{error}");
    }
}

#[test]
fn a_label_stays_text() {
    let label = r#"<script>"\n&amp;\"#;
    let mut builder = Builder::default();
    let state = builder.add_state();
    builder.add_edge(state, Some(label), state);
    let lts = builder.build(state);
    assert_eq!(edges(&dot::write(&lts, label, &[])), [format!("0 {label} 0*")]);
    assert!(svg::draw(&lts).unwrap().contains(r#"&lt;script&gt;"\n&amp;amp;\"#));
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn what_is_written_is_read_back_and_can_be_drawn(lts in automaton()) {
        prop_assert!(svg::draw(&lts).unwrap().ends_with("</svg>\n"));
        prop_assume!(lts.states().any(|state| lts.is_final(state)));
        let document = Document::parse("test.dot", &dot::write(&lts, "test", &[])).unwrap();
        let again = document.to_lts(|label| Ok(label.parse().ok())).unwrap();
        prop_assert!(equivalent(&lts, 0, &again, 0));
    }
}
