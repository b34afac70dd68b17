//! `monitor graph`, read back by Graphviz and by an XML parser.

use crate::{doors, shell};

const TEXTS: &str = "python3 -c 'import sys, xml.etree.ElementTree as x
for text in x.parse(sys.stdin).findall(\".//{*}text\"): print(text.text)'";

#[test]
fn both_formats_show_every_state_and_keep_a_guard_as_text() {
    let case = doors();
    for svg in ["monitor graph rule.prop | dot -Tsvg", "monitor graph rule.prop -o rule.svg; cat rule.svg"] {
        let texts = shell(&case, &format!("{svg} | {TEXTS} | sort"));
        let guarded = r#"door_open [who != "<b>\"&amp;\\"]"#;
        texts.has_status(0).shows(&["door_open\n", guarded, "\ndoor_shut\nforced\nopen\nshut\n"]);
    }
    let dot = shell(&case, "monitor graph rule.prop -o rule.dot; cat rule.dot");
    dot.shows(&["doublecircle, label=\"open\"", "=circle, label=\"forced\"", "n0 -> n1;", "n2 -> n3"]);
}

#[test]
fn every_stock_property_can_be_drawn() {
    let case = doors();
    for stock in propmon::internals::lang::stock::all() {
        let drawn = shell(&case, &format!("monitor graph {} --format svg | {TEXTS}", stock.name));
        drawn.has_status(0).lacks("panicked");
        let properties = propmon::internals::lang::load(stock.name).unwrap();
        for state in properties.iter().flat_map(|property| &property.states) {
            drawn.shows(&[&state.name.text]);
        }
    }
}

#[test]
fn what_cannot_be_drawn_is_refused_with_a_remedy() {
    let case = doors();
    shell(&case, "monitor graph rule.prop -o rule.png").has_status(2).shows(&[".dot or .svg"]);
    shell(&case, "monitor graph rule.prop -o no/rule.svg").has_status(2).shows(&["cannot write no/rule.svg"]);
    let state = |n: u32| format!("state s{n} {{ transition {{ event f() success s{} }} }}\n", (n + 1) % 60);
    case.folder.write("ring.prop", (0..60).map(state).collect::<String>());
    shell(&case, "monitor graph ring.prop -o ring.svg").has_status(2).shows(&["Graphviz", "at most 40"]);
    shell(&case, "monitor graph ring.prop").has_status(0).shows(&["n60 -> n1"]);
}
