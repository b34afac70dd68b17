//! `monitor choreo` as a user runs it.

use std::fs;

use harness::{Ended, Folder};
use propmon::internals::go::choreography::Contract;
use serde_json::{Value, json};

const POOL: &str = "package main

import \"os\"

func worker(jobs <-chan int, results chan<- string) {
	for range jobs {
		results <- \"done\"
	}
}

func main() {
	jobs, results := make(chan int), make(chan string)
	for range os.Args {
		go worker(jobs, results)
	}
	for n := range os.Args {
		jobs <- n
		<-results
	}
	close(jobs)
}
";

const CLOSES_TWICE: &str = "package main

func main() {
	done := make(chan bool)
	close(done)
	close(done)
}
";

fn module(main: &str) -> Folder {
    Folder::with(&[("go.mod", "module example.com/test\n\ngo 1.19\n"), ("main.go", main)])
}

#[test]
fn a_pool_is_summarised_and_saved() {
    let module = module(POOL);
    let Ended { status, output: summary, errors: notes } = module.run("choreo . -o out");
    assert_eq!((status, notes.as_str()), (0, ""));
    for line in ["worker  many, spawned at main.go:14", "main->worker:int", "(100%); no findings."] {
        assert!(summary.contains(line), "{summary}");
    }
    let file = |name: &str| module.path("out").join(name);
    let text = |name: &str| fs::read_to_string(file(name)).unwrap();
    assert!(text("choreography.svg").contains(">main-&gt;worker:int<"));
    assert!(text("worker.view.dot").contains("main.go:7: send string@main.go:12"));
    assert!(text("main.view.svg").contains("go worker"));
    let contract = Contract::load(&file("choreography.dot")).unwrap();
    assert!(contract.checks_spawns && contract.participant("worker").is_some());
}

#[test]
fn a_closed_channel_is_not_taken_for_a_message() {
    for head in ["for range jobs {", "for {\nif _, ok := <-jobs; !ok { return }"] {
        let module = module(&POOL.replace("for range jobs {", head).replace("for range os.Args {", "{"));
        assert_eq!(module.run("choreo . -o .").status, 0);
        let contract = Contract::load(&module.path("choreography.dot")).unwrap();
        let worker = &contract.participant("worker").unwrap().projection;
        let moves = |state| Vec::from_iter(worker.moves(state).map(|(label, _)| label.unwrap().to_string()));
        assert_eq!(Vec::from_iter(worker.states().map(moves)), [["receive int from main"], ["send string to main"]]);
    }
}

#[test]
fn a_finding_comes_with_its_schedule_and_status_1() {
    let module = module(CLOSES_TWICE);
    let Ended { status, output: summary, .. } = module.run("choreo .");
    assert_eq!(status, 1);
    assert!(
        summary.contains("main.go:6: close-of-closed") && summary.contains("  main.go:5  main closes"),
        "{summary}"
    );
    let printed: Value = serde_json::from_str(&module.run("choreo . --json").output).unwrap();
    let finding = &printed["findings"][0];
    assert_eq!((&finding["kind"], &finding["at"]), (&json!("close-of-closed"), &json!("main.go:6")));
}

#[test]
fn json_lists_the_interactions() {
    let printed: Value = serde_json::from_str(&module(POOL).run("choreo . --json").output).unwrap();
    let expected =
        json!([{"from": "main", "to": "worker", "type": "int"}, {"from": "worker", "to": "main", "type": "string"}]);
    assert_eq!(printed["interactions"], expected);
}

#[test]
fn an_error_names_its_cause_and_exits_with_2() {
    let Ended { status, output: printed, errors: error } =
        module("package main\n\nfunc main() { <- }\n").run("choreo . --json");
    assert!(status == 2 && printed.is_empty() && error.contains("main.go:3"), "{error}");
    let Ended { status, errors: error, .. } = module(POOL).run("choreo . -o go.mod");
    assert!(status == 2 && error.contains("cannot make the folder go.mod"), "{error}");
}

#[test]
fn tags_choose_the_files() {
    let tagged = format!("//go:build faulty\n\n{CLOSES_TWICE}");
    let plain = "//go:build !faulty\n\npackage main\nfunc main() {}\n";
    let module = Folder::with(&[("go.mod", "module m\n"), ("faulty.go", &tagged), ("plain.go", plain)]);
    assert_eq!((module.run("choreo .").status, module.run("choreo --tags other,faulty .").status), (0, 1));
}
