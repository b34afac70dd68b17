//! The local views that `monitor choreo` writes, given to `monitor verify`.

use harness::{Ended, Folder};

use crate::verify;

fn views_of(body: &str) -> Folder {
    let source = format!("package main\n\nimport (\n\"os\"\n\"sync\"\n\"time\"\n)\n\nfunc main() {{\n{body}\n}}\n");
    let folder = Folder::with(&[("go.mod", "module example.com/test\n\ngo 1.19\n"), ("main.go", &source)]);
    assert_ne!(folder.run("choreo . -o out").status, 2, "{body}");
    folder
}

fn assert_verdicts(expected: &str, programs: &[&str]) {
    for body in programs {
        let body = format!("a, b := make(chan int), make(chan int)\n{body}");
        assert_eq!(verify(&views_of(&body), "out").kind, expected, "{body}");
    }
}

#[test]
fn a_deadlock_says_who_waits_where() {
    let folder = views_of("a := make(chan int)\nb := make(chan int)\ngo func() { <-b; <-a }()\na <- 1\nb <- 2");
    let expected = "deadlock: goroutines wait for ever, whatever the data, on this schedule of 1 step
  1  main.go:12: go main.func1  main
where
  main waits at main.go:13: send int@main.go:10
  main.func1 waits at main.go:12: receive int@main.go:11
";
    assert_eq!(folder.run("verify out"), Ended { status: 1, output: expected.into(), errors: String::new() });
    assert_eq!(folder.run("verify out/choreography.dot out/main.func1.view.dot out/main.view.dot").output, expected);
    let Ended { status, errors: error, .. } = folder.run("verify out/main.view.dot");
    assert!(status == 2 && error.contains("the view of `main.func1` is missing"), "{error}");
}

#[test]
fn real_deadlocks_are_found() {
    assert_verdicts(
        "deadlock",
        &[
            "a <- 1",
            "for i := 0; i < 3; i++ { go func() { a <- 1 }() }\nfor range a {}",
            "go func() {}()\n<-a",
            "go func() { for i := 0; i < 3; i++ { a <- i } }()\nfor range a {}",
            "c := make(chan int, 2)\nc <- 1\nc <- 2\nc <- 3",
            "peer := func(in, out chan int) { out <- 1; <-in }\ngo peer(a, b)\ngo peer(b, a)\ntime.Sleep(9)",
            // Only some schedules take the two locks in this order.
            "x, y := make(chan int, 1), make(chan int, 1)
         go func() { x <- 1; y <- 1; <-y; <-x; a <- 1 }()
         y <- 1; x <- 1; <-x; <-y; <-a",
        ],
    );
}

#[test]
fn programs_that_work_have_none() {
    assert_verdicts(
        "ok",
        &[
            "go func() { for i := 0; i < 2; i++ { a <- i } }()\n<-a\n<-a",
            "go func() { for i := 0; i < 3; i++ { a <- i }; close(a) }()\nfor range a {}",
            "go func() { for n := range a { b <- n } }()\na <- 1\n<-b",
            "for i := 0; i < 4; i++ { go func() { for n := range a { b <- n } }() }
         for i := 0; i < 9; i++ { a <- i; <-b }\nclose(a)",
            "c := make(chan int, 20)\nfor i := 0; i < 20; i++ { c <- i }\nclose(c)\nfor range c {}",
            "for i := 0; i < 1; i++ { go func() { a <- 1 }() }\n<-a",
            "select { case <-a: case <-time.After(9): }",
            "select { case a <- 1: default: }",
            "time.AfterFunc(9, func() { a <- 1 })\n<-a",
        ],
    );
}

#[test]
fn ok_lists_what_was_not_checked() {
    let folder = views_of("a, c := make(chan int), make(chan int, len(os.Args))\ngo func() { <-a }()\nc <- 1");
    let Ended { status, output, .. } = folder.run("verify out");
    assert!(status == 0 && output.starts_with("ok: channels never stop the whole program, if"), "{output}");
    for words in ["not checked\n  leaks:", "locks, WaitGroups", "count as never full: int@main.go:10"] {
        assert!(output.contains(words), "{output}");
    }
}

#[test]
fn what_data_or_a_lock_may_prevent_is_unknown() {
    assert_verdicts(
        "unknown",
        &[
            "for range os.Args { go func() { b <- 1 }() }\n<-a",
            "go func() { time.Sleep(9); os.Exit(0) }()\n<-a",
            "go func() { for { time.Sleep(9) } }()\n<-a",
            "var m sync.Mutex\nx, y := make(chan int, 1), make(chan int, 1)
         go func() { m.Lock(); x <- 1; y <- 1; <-y; <-x; m.Unlock(); a <- 1 }()
         m.Lock(); y <- 1; x <- 1; <-x; <-y; m.Unlock(); <-a",
        ],
    );
}
