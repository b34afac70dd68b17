//! Faulty programs have their finding, and correct ones have none.

use crate::Program;

impl Program {
    fn findings(&self) -> Vec<String> {
        self.analysis.findings.iter().map(|found| format!("{} {}", found.kind.name(), self.mark(found.at))).collect()
    }
}

#[track_caller]
fn check(expected: &[&str], declarations: &str) {
    assert_eq!(Program::new(declarations).findings(), expected);
}

#[test]
fn a_finding_has_the_schedule_that_leads_there() {
    let program = Program::new(
        "func index(titles chan string) {
            for range titles { //: here
            }
        }
        func feed() {
            titles := make(chan string)
            go index(titles)
            titles <- \"Tides\"
        }
        func main() { feed() }",
    );
    assert_eq!(program.findings(), ["blocked-forever here"]);
    let steps = program.analysis.findings[0].schedule.iter().map(|step| format!("{} {}", step.goroutine, step.what));
    let expected = [
        "main starts index",
        "main sends on the channel made at main.go:7",
        "index receives from the channel made at main.go:7",
        "index waits for ever to receive from the channel made at main.go:7",
    ];
    assert_eq!(Vec::from_iter(steps), expected);
}

#[test]
fn a_late_answer_leaks_unless_there_is_room_for_it() {
    let program = |room, limit| {
        format!(
            "func ask() {{
                answer := make(chan int, {room})
                ctx, cancel := context.WithTimeout(context.Background(), {limit})
                defer cancel()
                go func() {{
                    time.Sleep(time.Second)
                    answer <- 1 //: late
                }}()
                select {{
                case <-answer:
                case <-ctx.Done():
                }}
            }}
            func main() {{ ask(); time.Sleep(time.Hour) }}"
        )
    };
    check(&["blocked-forever late"], &program(0, "time.Millisecond"));
    check(&[], &program(1, "time.Millisecond"));
    check(&[], &program(0, "time.Minute"));
}

#[test]
fn a_race_to_close_is_found_unless_once_guards_it() {
    let program = |closing| {
        format!(
            "func main() {{
                var once sync.Once
                var group sync.WaitGroup
                c := make(chan int)
                for i := 0; i < 2; i++ {{
                    group.Add(1)
                    go func() {{
                        defer group.Done()
                        {closing} //: close
                    }}()
                }}
                group.Wait()
                once.Do(func() {{}})
            }}"
        )
    };
    check(&["close-of-closed close"], &program("close(c)"));
    check(&[], &program("once.Do(func() { close(c) })"));
}

#[test]
fn a_send_on_a_closed_channel_is_found_unless_it_is_recovered() {
    let program = |guard| {
        format!(
            "func main() {{
                c := make(chan int, 1)
                go func() {{
                    {guard}
                    c <- 1 //: send
                }}()
                close(c)
            }}"
        )
    };
    check(&["send-on-closed send"], &program(""));
    check(&[], &program("defer func() { recover() }()"));
}

#[test]
fn locks_taken_in_opposite_orders_deadlock() {
    check(
        &["blocked-forever second", "blocked-forever wait"],
        "type account struct{ sync.Mutex }
        func transfer(from, to *account, done chan bool) {
            from.Lock()
            defer from.Unlock()
            to.Lock() //: second
            defer to.Unlock()
            done <- true
        }
        func main() {
            a, b, done := &account{}, &account{}, make(chan bool, 2)
            go transfer(a, b, done)
            go transfer(b, a, done)
            <-done //: wait
        }",
    );
}

#[test]
fn a_field_that_was_never_made_blocks_through_an_interface() {
    check(
        &["blocked-forever nil"],
        "type reporter interface{ report(int) }
        type importer struct{ errs chan int }
        func (im importer) report(n int) { im.errs <- n } //: nil
        func main() {
            all := map[string]reporter{\"a\": &importer{}}
            switch r := all[\"a\"].(type) {
            case *importer:
                go reporter(r).report(1)
            }
        }",
    );
}

#[test]
fn loop_variables_follow_the_version_in_the_manifest() {
    let text = "func main() {
        var closers []func()
        for _, c := range []chan int{make(chan int), make(chan int)} {
            closers = append(closers, func() { close(c) }) //: close
        }
        for _, f := range closers {
            f()
        }
    }";
    assert_eq!(Program::in_module("module m\ngo 1.21\n", text).findings(), ["close-of-closed close"]);
    assert!(Program::in_module("module m\ngo 1.22.0\n", text).findings().is_empty());
}

#[test]
fn correct_programs_have_no_finding() {
    let bodies = [
        // Two conditions on data that the analysis does not track exclude each other.
        "if len(os.Args) > 1 { close(c) }; if len(os.Args) <= 1 { close(c) }",
        // A channel that `main` holds at its end, or that a global holds, can still be used.
        "go func() { <-c }()",
        "go func() { <-global }()",
        // Code outside the module orders the steps, or takes one.
        "r, w := io.Pipe(); go func() { c <- 1; w.Close() }(); go func() { <-c }(); io.ReadAll(r); close(c)",
        "time.AfterFunc(1, func() { close(c) }); <-c",
        "reflect.ValueOf(c).Close(); <-c",
        // Sleeping orders the steps.
        "go func() { c <- 1 }(); go func() { <-c }(); time.Sleep(time.Second); close(c)",
        // A ticker is always there to wake its reader.
        "go func() { for range time.Tick(time.Second) {} }(); time.Sleep(time.Minute)",
        // A `select` evaluates its operands in order.
        "close(c); select { case <-c: case global <- func() int { c = nil; return 0 }(): }",
        // Arithmetic wraps and rounds.
        "n := uint8(255); n++; if n != 0 { <-c }",
        "var x float64 = 1; if x/2 == 0 { <-c }",
        // A nil pointer in an interface is not nil.
        "var p *int; var i any = p; if i == nil { <-c }",
        // Structs are copied, and slices share.
        "a := struct{ n int }{}; b := a; b.n = 1; s := []int{0}; t := s[:1]; t[0] = 1; if a.n == 1 || s[0] == 0 { <-c }",
        // The program never ends, or never stops growing.
        "for { go func() {}() }",
        "var f func(); f = func() { f() }; f()",
    ];
    for body in bodies {
        let text = format!("var global = make(chan int)\nfunc main() {{ c := make(chan int); _ = c; {body} }}");
        assert!(Program::new(&text).findings().is_empty(), "{body}");
    }
}
