//! Views allow what a run can do, and little else.

use propmon::internals::go::model::View;

use crate::{Program, interactions};

impl Program {
    /// Whether a view has a path through the marked lines. A closing `.` asks for a final state.
    fn follows(&self, view: &View, marks: &str) -> bool {
        let mut states = vec![0];
        for mark in marks.split_whitespace() {
            if mark == "." {
                return states.iter().any(|&state| view.states[state].is_final);
            }
            let is_it = |operation: usize| self.mark(self.analysis.operations[operation].site.at) == mark;
            let moves = states.iter().flat_map(|&state| &view.states[state].transitions);
            let stays = states.iter().filter(|_| view.anytime.iter().any(|&operation| is_it(operation)));
            states =
                moves.filter(|&&(operation, _)| is_it(operation)).map(|(_, to)| to).chain(stays).copied().collect();
        }
        !states.is_empty()
    }

    #[track_caller]
    pub fn check(&self, role: &str, allowed: &[&str], forbidden: &[&str]) {
        for (paths, expected) in [(allowed, true), (forbidden, false)] {
            for path in paths {
                assert_eq!(self.follows(&self.role(role).view, path), expected, "{role}: {path}");
            }
        }
    }
}

#[test]
fn control_flow_orders_operations() {
    let program = Program::new(
        "func main() {
            c := make(chan int, 9)
        outer:
            for range c { //: range
                select {
                case c <- 1: //: send
                    continue outer
                case <-c: //: receive
                    break outer
                default:
                }
                switch len(c) {
                case 0:
                    c <- 2 //: first
                    fallthrough
                case 1:
                    c <- 3 //: second
                    goto end
                }
            }
            close(c) //: close
        end:
        }",
    );
    let allowed = ["range close .", "range send range range receive close .", "range first second .", "range second"];
    program.check("main", &allowed, &["close", "range send close", "range first range", "range second close"]);
}

#[test]
fn deferred_calls_run_backwards_and_after_any_panic() {
    let program = Program::new(
        "func work(a, b chan int) {
            defer close(a) //: a
            defer func() {
                recover()
                b <- 0 //: b
            }()
            a <- 1 //: one
            a <- 2 //: two
        }
        func main() {
            a, b := make(chan int, 9), make(chan int, 9)
            work(a, b)
            <-b //: after
        }",
    );
    program.check("main", &["one two b a after .", "one b a after", "b a after"], &["one two a b", "one two after"]);
    // The view that is drawn has only the panics that the module recovers from.
    assert!(program.follows(&program.role("main").view_without_panics, "one b"));
    let careless = Program::new(&program.text.replace("package main", "").replace("recover()", ""));
    assert!(!careless.follows(&careless.role("main").view_without_panics, "one b"));
}

#[test]
fn a_defer_in_a_loop_runs_any_number_of_times_and_exit_skips_it() {
    let program = Program::new(
        "func main() {
            c := make(chan int, 9)
            for range os.Args {
                defer func() { <-c }() //: late
            }
            c <- 1 //: send
            if len(c) > 1 {
                c <- 2 //: doomed
                os.Exit(1)
            }
        }",
    );
    program.check("main", &["send .", "send late late late .", "send doomed ."], &["send late send"]);
    assert!(!program.follows(&program.role("main").view_without_panics, "send doomed late"));
}

#[test]
fn recursion_is_allowed_to_any_depth_and_is_a_gap() {
    let program = Program::new(
        "func nest(c chan int, n int) {
            if n > 0 {
                c <- n //: in
                nest(c, n-1)
                <-c //: out
            }
        }
        func main() {
            c := make(chan int, 9)
            nest(c, 3)
            close(c) //: close
        }",
    );
    program.check("main", &["close", "in in in out out out close ."], &["out", "close in"]);
    assert!(program.analysis.gaps[0].why.starts_with("nest calls itself"));
}

#[test]
fn operations_under_a_line_directive_may_go_unseen() {
    let program = Program::new(
        "var c = make(chan int, 1)
        func main() {
            generated()
            <-c //: receive
        }\n//line grammar.y:1
        func generated() { c <- 1 } //: send",
    );
    program.check("main", &["receive .", "send receive ."], &["receive send"]);
}

#[test]
fn callbacks_may_run_at_any_time() {
    let program = Program::new(
        "var c = make(chan int, 9)
        type noisy struct{}
        func (noisy) String() string { c <- 1; return \"\" } //: printed
        type target struct{}
        func (target) Poke() { c <- 2 } //: reflected
        func (target) hidden() { c <- 3 } //: hidden
        func main() {
            sort.Slice(os.Args, func(i, j int) bool { return <-c > 0 }) //: less
            fmt.Println(noisy{})
            reflect.ValueOf(target{}).Method(0).Call(nil)
            close(c) //: close
        }",
    );
    program.check("main", &["less less printed reflected close .", "close"], &["hidden", "close close"]);
}

#[test]
fn iterators_interleave_with_the_body_of_their_loop() {
    let program = Program::new(
        "func values(c chan int) func(func(int) bool) {
            return func(yield func(int) bool) {
                defer close(c) //: close
                for yield(<-c) { //: next
                }
            }
        }
        func main() {
            in, out := make(chan int), make(chan int)
            for n := range values(in) {
                out <- n //: body
            }
        }",
    );
    program.check("main", &["next body next body close ."], &[]);
}

#[test]
fn roles_are_named_after_their_entry_and_counted() {
    let program = Program::new(
        "type site struct{ hits chan map[string][]byte }
        func (s *site) ServeHTTP(http.ResponseWriter, *http.Request) { s.hits <- nil }
        func (s *site) count() { <-s.hits }
        func worker() {}
        func main() {
            s := &site{make(chan map[string][]byte)}
            go s.count()
            for range 3 {
                go worker()
            }
            go func() {}()
            go http.ListenAndServe(\"\", s)
        }",
    );
    let roles = program.analysis.roles.iter().map(|role| (&*role.name, role.many, role.spawned_at.len()));
    let expected = [
        ("main", false, 0),
        ("site.count", false, 1),
        ("worker", true, 1),
        ("main.func1", false, 1),
        ("http.ListenAndServe", false, 1),
        ("site.ServeHTTP", true, 0),
    ];
    assert_eq!(Vec::from_iter(roles), expected);
    assert_eq!(interactions(&program.analysis), ["site.ServeHTTP->site.count:map[string][]byte"]);
}

#[test]
fn calls_that_double_at_each_level_are_cut_short() {
    let levels: String = (0..60).map(|n| format!("func f{n}() {{ f{0}(); f{0}() }}\n", n + 1)).collect();
    let program = Program::new(&format!("var c chan int\nfunc main() {{ f0() }}\n{levels}func f60() {{ <-c }} //: r"));
    program.check("main", &[&"r ".repeat(2000)], &[]);
    assert!(program.analysis.gaps.iter().any(|gap| gap.why.contains("too large")));
}

#[test]
fn one_branch_of_an_else_if_chain_is_taken() {
    let program = Program::new(
        "func main() {
            c := make(chan int, 9)
        chain:
            if d := c; len(c) == 0 {
                d <- 1 //: first
            } else if d := make(chan int, 9); len(c) == 1 { //: inner
                d <- 2 //: second
                goto chain
            } else if len(c) == 2 {
                d <- 3 //: third
            } else {
                d <- 4 //: fourth
            }
            if len(c) == 3 {
                close(c) //: close
            }
        }",
    );
    program.check("main", &["first close .", "second third .", "fourth ."], &["first second", "third fourth"]);
    assert_eq!(program.channels("third"), "inner");
}

#[test]
fn a_function_that_is_reached_through_unsafe_may_run() {
    let program = Program::new(
        "import \"unsafe\"
        type private struct{ run func() }
        type mirror struct{ run func() }
        var c = make(chan int, 9)
        func first() {
            c <- 1 //: first
        }
        func second() {
            c <- 2 //: second
        }
        func main() {
            p := private{first}
            (*mirror)(unsafe.Pointer(&p)).run = second
            p.run()
            close(c) //: close
        }",
    );
    program.check("main", &["second close ."], &["close close"]);
}

#[test]
fn a_generic_method_and_a_promoted_key_are_read() {
    let program = Program::new(
        "type inner struct{ c chan int }
        type outer struct{ inner }
        func (o outer) put[
            T any,
        ](value T) {
            o.c <- 1 //: put
        }
        func main() {
            o := outer{c: make(chan int, 9)} //: made
            o.put[int](1)
        }",
    );
    program.check("main", &["put ."], &["put put"]);
    assert_eq!(program.channels("put"), "made");
    assert!(program.analysis.findings.is_empty());
}
