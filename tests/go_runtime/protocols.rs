//! Views from the source, and written choreographies.

use harness::{ENGINES, Folder};

use crate::{fixture, fixture_since, line_marked, line_of};

#[test]
fn a_run_keeps_to_its_views_and_its_choreography_with_any_buffer() {
    for folder in fixture("ring", "") {
        for (size, engine) in [(0, "auto"), (1, "auto"), (1, "trap"), (16, "auto")] {
            let ended = folder.monitor(&format!("--engine {engine} --choreography ring.dot -- ./prog {size} none"));
            // Both ends of three messages in each round, and the search at exit. The logger's are not counted.
            assert_eq!(folder.verdict(), "satisfied", "{ended:?}");
            assert!((601..610).contains(&folder.events()), "{ended:?}");
        }
        let ended = folder.monitor("-- ./prog 1 none");
        assert!(folder.verdict() == "satisfied" && folder.events() > 700, "{ended:?}");
    }
}

#[test]
fn the_first_forbidden_message_is_a_deviation_of_its_sender() {
    for folder in fixture("ring", "") {
        for engine in ENGINES {
            let ended = folder.monitor(&format!("--engine {engine} --choreography ring.dot -- ./prog 0 twice"));
            let violation = &folder.violations()[0];
            assert_eq!((ended.status, &violation["kind"]), (66, &"deviation".into()));
            assert_eq!(line_of(violation), line_marked(&folder, "twice"));
            assert_eq!(violation["goroutine"]["role"], "squarer");
            assert!(ended.errors.contains("receive job from main"), "{ended:?}");
        }
    }
}

#[test]
fn a_goroutine_may_end_only_in_a_final_state() {
    for folder in fixture("ring", "") {
        let endless = r#"digraph { a -> b [label="main->squarer:job"]; b -> b [label="main->squarer:job"]
                                   b -> c [label="main->squarer:string"]; c [shape=doublecircle] }"#;
        let ended = folder.write("endless.dot", endless).monitor("--choreography endless.dot -- ./prog 0 early");
        assert_eq!((ended.status, &folder.violations()[0]["goroutine"]["action"]), (66, &"end".into()), "{ended:?}");
    }
}

#[test]
fn the_source_can_be_elsewhere() {
    for folder in fixture("ring", "-trimpath") {
        let ended = folder.monitor("-- ./prog 0 none");
        assert!(ended.status == 0 && ended.errors.contains("--source"), "{ended:?}");
        let ended = folder.monitor("--source . -- ./prog 0 none");
        assert!(folder.verdict() == "satisfied" && folder.events() > 700, "{ended:?}");
    }
}

#[test]
fn source_that_is_not_the_binarys_raises_no_deviation() {
    for folder in fixture("ring", "") {
        folder.shell("touch -d '1 hour ago' prog; cp main.go original");
        for (edit, notice) in [
            ("s/^package main/&\\n\\n\\n\\n/", "the source has changed"),
            ("s/for n := range squares {/if n := <-squares; true {/", "is newer than the program"),
        ] {
            let ended =
                folder.shell(&format!("sed '{edit}' original > main.go")).monitor("--source . -- ./prog 0 none");
            assert_eq!((ended.status, folder.verdict().as_str()), (0, "inconclusive"), "{ended:?}");
            assert!(ended.errors.contains(notice), "{ended:?}");
        }
        // Once the file is dated back, nothing shows that it was edited.
        let ended = folder.shell("touch -d '2 hours ago' main.go").monitor("-- ./prog 0 none");
        assert_eq!((ended.status, &folder.violations()[0]["goroutine"]["role"]), (66, &"summer".into()));
    }
}

#[test]
fn an_init_function_and_a_one_line_import_group_do_not_cost_the_views() {
    for folder in fixture("terse", "") {
        let ended = folder.monitor("-- ./prog");
        assert_eq!(ended.expect(0, &["satisfied"]).output, "1\n");
        assert!(!ended.errors.contains("source"), "{ended:?}");
    }
}

#[test]
fn aliases_type_parameters_and_a_librarys_channels_raise_no_deviation() {
    for (flags, files) in
        [("", &["saved/choreography.dot", "relay.dot"][..]), ("-trimpath", &["saved/choreography.dot"])]
    {
        for folder in fixture("relay", flags) {
            folder.shell(&format!("'{}' choreo . -o saved", folder.monitor_path()));
            let mut target = folder.start(&["./prog"]);
            target.await_output("ready");
            for (file, subject) in files.iter().flat_map(|file| {
                ["-- ./prog".to_owned(), format!("--duration 0.3 --pid {}", target.pid())]
                    .map(|subject| (file, subject))
            }) {
                let ended = folder.monitor(&format!("--choreography {file} {subject}"));
                assert_eq!((ended.status, folder.verdict().as_str()), (0, "satisfied"), "{flags} {file}: {ended:?}");
            }
        }
    }
}

#[test]
fn a_channel_from_before_the_attach_is_still_held_to_the_choreography() {
    for folder in fixture("relay", "-trimpath") {
        let mut target = folder.start(&["./prog"]);
        target.await_output("ready");
        folder.write("wrong.dot", r#"digraph { a -> a [label="sink->main:string"] }"#);
        let ended = folder.monitor(&format!("--choreography wrong.dot --pid {}", target.pid()));
        ended.expect(66, &["(sink) tried to send int64 to main"]);
    }
}

#[test]
fn a_participant_that_no_goroutine_can_be_is_refused() {
    for folder in fixture("relay", "") {
        let ended = folder.shell("sed -i s/forward/froward/ relay.dot").monitor("--choreography relay.dot -- ./prog");
        assert_eq!(ended.expect(125, &["names `froward`", "`forward`?"]).output, "");
        assert_eq!(ended.errors.matches("no such function").count(), 1, "{ended:?}");
    }
}

#[test]
fn a_goroutine_that_is_started_through_an_interface_is_known_by_its_method() {
    for folder in ["", "-trimpath"].into_iter().flat_map(|flags| fixture("services", flags)) {
        folder.shell(&format!("'{}' choreo . -o saved || true", folder.monitor_path()));
        folder.monitor("--choreography saved/choreography.dot -- ./prog").expect(0, &["satisfied"]);

        let silent = r#"digraph { a -> a [label="main->doubler.run:int"]; a -> a [label="doubler.run->main:int"]
                                  a -> a [label="main->printer.run:int"] }"#;
        let ended = folder.write("silent.dot", silent).monitor("--choreography silent.dot -- ./prog");
        ended.expect(66, &["(printer.run) tried to send int to main"]);

        folder.monitor("-- ./prog extra").expect(66, &["(doubler.run) and 1 more wait to send"]);
    }
}

#[test]
fn a_function_that_is_only_called_is_no_participant() {
    let main = "package main\n//go:noinline\nfunc work(c chan int) { c <- 1 }\n\
                func main() { c := make(chan int); go func() { work(c) }(); <-c }\n";
    let folder = Folder::new();
    folder.write("go.mod", "module m\n").write("main.go", main).shell("go build -o prog .");
    folder.write("work.dot", r#"digraph { a -> a [label="work->main:int"] }"#);
    folder.monitor("--choreography work.dot -- ./prog").expect(125, &["no goroutine starts in that function"]);
}

#[test]
fn a_saved_choreography_allows_a_recovery_from_any_panic() {
    let main = "package main
        var table []int
        func attempt(c chan int) { defer func() { recover() }(); c <- table[0] }
        func work(c chan int, done chan string) { attempt(c); done <- \"\" }
        func main() {
            c, done := make(chan int), make(chan string)
            go work(c, done)
            select { case <-c: <-done; case <-done: }
        }";
    let folder = Folder::new();
    folder.write("go.mod", "module m\n").write("main.go", main).shell("go build -o prog .");
    folder.run("choreo . -o saved").expect(0, &[]);
    folder.monitor("--choreography saved/choreography.dot -- ./prog").expect(0, &["satisfied"]);
}

#[test]
fn generic_methods_and_promoted_keys_are_followed() {
    for folder in fixture_since(27, "newest", "") {
        let ended = folder.monitor("-- ./prog");
        assert_eq!(folder.verdict_and_events(), ("satisfied".into(), 7), "{ended:?}");
        let property = "state s accepting { transition { event main.(*outbox).post() success s } }";
        let ended = folder.write("post.prop", property).monitor("--prop post.prop -- ./prog");
        assert_eq!(folder.verdict_and_events(), ("satisfied".into(), 2), "{ended:?}");
    }
}

#[test]
fn types_of_one_name_are_told_apart_by_their_packages() {
    let main = "package main
        import (\"m/reply\"; \"m/request\")
        func work(a chan request.Body, b chan reply.Body) { b <- 0; a <- 0 }
        func main() { a, b := make(chan request.Body), make(chan reply.Body); go work(a, b); <-b; <-a }";
    let folder = Folder::new();
    folder.write("go.mod", "module m\n").write("main.go", main).shell(
        r#"for name in request reply; do mkdir $name; echo "package $name; type Body int" >$name/body.go; done
           go build -o prog ."#,
    );
    for (first, second, status) in [("reply.", "request.", 0), ("request.", "reply.", 66), ("", "", 0)] {
        let edges = format!(r#"a -> b [label="work->main:{first}Body"]; b -> c [label="work->main:{second}Body"]"#);
        folder.write("order.dot", format!("digraph {{ {edges} }}"));
        folder.monitor("--choreography order.dot -- ./prog").expect(status, &[]);
    }
}

#[test]
fn a_function_that_starts_with_an_inlined_call_is_not_taken_for_an_edit() {
    let main = "package main
        var total int
        func add(n int) { total += n }
        //go:noinline
        func forward(n int) { add(n); total ^= 1 }
        func main() { c := make(chan int, 1); forward(1); c <- 1 }";
    let folder = Folder::new();
    folder.write("go.mod", "module m\n").write("main.go", main.replace("        //go", "//go"));
    let ended = folder.shell("go build -o prog .").monitor("--source . -- ./prog");
    assert_eq!(folder.verdict_and_events(), ("satisfied".into(), 2), "{ended:?}");
}
