//! The choreography as one check among others.

use serde_json::json;

use crate::fixture;
use crate::support::Workshop;

/// The program calls `main.settle` twice in its fault `parked`, and once in `exit`.
const AT_MOST_ONCE: &str = "
state first { transition { event main.settle() success second } }
state second { transition { event main.settle() success twice } }
state twice non-accepting";

/// The name and the verdict of each check, and the check and the kind of each violation.
fn results(workshop: &Workshop) -> serde_json::Value {
    let report = workshop.report();
    let pairs = |list: &str, [first, second]: [&str; 2]| -> Vec<_> {
        report[list].as_array().unwrap().iter().map(|item| json!([item[first], item[second]])).collect()
    };
    json!([pairs("properties", ["name", "verdict"]), pairs("violations", ["property", "kind"])])
}

fn workshops() -> Vec<Workshop> {
    let workshops = fixture("faults", "-gcflags=-l");
    for workshop in &workshops {
        workshop.write("once.prop", AT_MOST_ONCE);
    }
    workshops
}

#[test]
fn each_check_has_its_own_verdict() {
    for workshop in workshops() {
        let both = "--prop once.prop --prop choreography --on-violation continue";
        workshop.monitor(&format!("{both} -- ./prog exit")).expect(66, &["blocked-forever"]);
        let verdicts = json!([["choreography", "violated"], ["once", "satisfied"]]);
        assert_eq!(results(&workshop), json!([verdicts, [["choreography", "blocked-forever"]]]));

        workshop.monitor(&format!("{both} -- ./prog parked")).expect(66, &["twice"]);
        let found = results(&workshop);
        assert_eq!(found[0], json!([["choreography", "violated"], ["once", "violated"]]));
        assert!(found[1].as_array().unwrap().contains(&json!(["once", "state"])), "{found}");
    }
}

#[test]
fn a_property_alone_leaves_the_choreography_unchecked() {
    for workshop in workshops() {
        workshop.monitor("--prop once.prop -- ./prog exit").expect(3, &[]);
        assert_eq!(results(&workshop), json!([[["once", "satisfied"]], []]));
        workshop.monitor("--prop once.prop --source . -- ./prog exit").expect(66, &["blocked-forever"]);
        workshop.monitor("--prop choreography -- ./prog exit").expect(66, &["blocked-forever"]);
    }
}

#[test]
fn a_recording_holds_the_properties_beside_it() {
    for workshop in workshops() {
        let run = "--prop choreography --prop once.prop --record run.jsonl -- ./prog exit";
        workshop.monitor(run).expect(66, &["blocked-forever"]);
        workshop.subcommand("replay --prop once.prop run.jsonl").expect(0, &["once: satisfied", "1 event"]);
    }
}

#[test]
fn a_property_can_be_loaded_beside_it_from_the_debugger() {
    for workshop in workshops() {
        let gdb = "gdb -nx -batch -ex \"monitor load once.prop\" -ex \"monitor disable choreography\" -ex continue";
        let ended = workshop.monitor(&format!("--debug --gdb '{gdb}' -- ./prog exit"));
        ended.expect(66, &["blocked-forever", "stays on for the whole run"]);
        assert_eq!(results(&workshop)[0], json!([["choreography", "violated"], ["once", "satisfied"]]));
    }
}

#[test]
fn the_name_is_refused_where_it_cannot_mean_the_check() {
    let workshop = Workshop::new();
    workshop.write("choreography", AT_MOST_ONCE);
    workshop.monitor("--prop choreography -- true").expect(125, &["only a Go program", "./choreography"]);
    workshop.monitor("--prop choreography --prop ./choreography -- true").expect(125, &["rename the property"]);
}
