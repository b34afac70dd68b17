//! Written choreographies: their projections, their warnings and their refusals.

use propmon::internals::automata::Lts;
use propmon::internals::go::choreography::{Contract, ParticipantAction};

/// A choreography of `from label to` lines.
fn contract(edges: &[(u32, &str, u32)]) -> Contract {
    let edges: String =
        edges.iter().map(|(from, label, to)| format!("q{from} -> q{to} [label=\"{label}\"]\n")).collect();
    Contract::parse("test.dot", &format!("digraph {{\n{edges}}}")).unwrap()
}

fn projection(contract: &Contract, name: &str) -> Vec<String> {
    let lts: &Lts<ParticipantAction> = &contract.participant(name).unwrap().projection;
    let moves = |from| lts.moves(from).map(move |(label, to)| format!("{from} {} {to}", label.unwrap()));
    lts.states().flat_map(moves).collect()
}

#[test]
fn each_participant_of_a_ring_gets_its_own_two_moves() {
    let ring =
        contract(&[(0, "main->counter:tic", 1), (1, "counter → clock : map[K]  V", 2), (2, "clock->main:toc", 0)]);
    assert_eq!(projection(&ring, "main"), ["0 send tic to counter 1", "1 receive toc from clock 0"]);
    assert_eq!(projection(&ring, "counter"), ["0 receive tic from main 1", "1 send map[K] V to clock 0"]);
    assert!(ring.participant("logger").is_none() && !ring.checks_spawns && ring.warnings.is_empty());
}

#[test]
fn a_spawn_is_the_parents_move_and_a_note_to_self_is_two() {
    let contract = contract(&[(0, "main △ worker", 1), (1, "main->main:<-chan int", 2)]);
    assert!(contract.checks_spawns && projection(&contract, "worker").is_empty());
    let expected = ["0 spawn worker 1", "1 send <-chan int to main 2", "2 receive <-chan int from main 3"];
    assert_eq!(projection(&contract, "main"), expected);
}

#[test]
fn an_order_between_strangers_is_not_enforceable() {
    let warnings = contract(&[(0, "a->b:x", 1), (1, "c->d:y", 2)]).warnings;
    assert!(matches!(&warnings[..], [only] if only.contains("forbids `c->d:y` at the start")), "{warnings:?}");
    let either_order = [(0, "a->b:x", 1), (1, "c->d:y", 3), (0, "c->d:y", 2), (2, "a->b:x", 3)];
    assert!(contract(&either_order).warnings.is_empty());
}

#[test]
fn a_choice_that_is_kept_from_those_who_depend_on_it_is_not_enforceable() {
    let start = [(0, "a->b:yes", 1), (0, "a->b:no", 2), (1, "b->c:go", 3), (2, "b->c:go", 4)];
    let warnings = contract(&[&start[..], &[(3, "c->d:yes", 5), (4, "c->d:no", 5)]].concat()).warnings;
    assert!(warnings.iter().any(|text| text.contains("`c->d:no` after `a->b:yes`, `b->c:go`")), "{warnings:?}");
}

#[test]
fn an_edge_that_cannot_be_reached_is_pointed_out() {
    let warnings = contract(&[(0, "a->b:x", 1), (7, "b->a:y", 0)]).warnings;
    assert!(matches!(&warnings[..], [only] if only.starts_with("test.dot:3: this edge cannot")), "{warnings:?}");
}

#[test]
fn exceptions_are_allowed_in_every_state() {
    let text = r#"digraph { anytime="a: a->b:x"; unchecked=c
        q0 -> q1 [label="b->a:y"]; q1 -> q2 [label="a->b:x"]; q2 -> q3 [label="c->b:z"] }"#;
    let contract = Contract::parse("test.dot", text).unwrap();
    assert_eq!(projection(&contract, "a"), ["0 receive y from b 1", "0 send x to b 0", "1 send x to b 1"]);
    assert_eq!(projection(&contract, "b").len(), 3);
    assert!(contract.participant("c").is_none());
}

#[test]
fn a_file_that_is_no_contract_is_refused() {
    for (statement, cause) in [
        ("monitor_choreography=2; a -> b [label=\"a new kind of label\"]", "version 2 of the format"),
        ("monitor_choreography=x", "not a version"),
        ("a -> b [label=\"main->worker\"]", "neither a message"),
        ("a -> b [label=\"a->b->c:int\"]", "neither a message"),
        ("anytime=\"c: a->b:x\"", "one of its labels"),
    ] {
        let error = Contract::parse("test.dot", &format!("digraph {{\n{statement} }}")).unwrap_err().to_string();
        assert!(error.contains("test.dot:2:") && error.contains(cause), "{error}");
    }
    assert!(Contract::parse("test.dot", "digraph { a }").unwrap_err().to_string().contains("no labelled edge"));
}
