//! `--view`, read from the screen of a terminal emulator.

use harness::observe::children;
use harness::{VIOLATED, until};
use nix::sys::signal::{Signal, kill};
use propmon::internals::target::process::proc;

use crate::terminal::{PROMPT, Terminal};
use crate::{doors, shell};

const VIEW: &str = "./monitor --view --prop rule.prop";
const BROWSABLE: &str = "./monitor --view --prop rule.prop -- ./program orders </dev/null";

#[test]
fn it_counts_states_and_arrows_under_the_programs_output_and_follows_a_resize() {
    let case = doors();
    for engine in ["auto", "trap"] {
        let mut terminal = Terminal::start(&case, &format!("{VIEW} --engine {engine} -- ./program orders </dev/null"));
        terminal.shows(&["rule: holds so far, 0 events", "((shut)) 0 door_open > open 0"]);
        terminal.tell("fill 5 visit 100 fork 20 shut 3 say 30").shows(&[
            "line 24\nline 25\nline 26\nline 27\nline 28\nline 29\ndid say 30\n\nrule: holds so far, 246 events",
            "((shut)) 2 door_open > open 125",
            "((open)) 4 door_shut > shut 121",
            "door_open > forced 0\n[forced] 0\n",
            "door_shut(door=3) open → shut",
            "instances 1-4 of 6",
        ]);
        terminal.tell("visit 3").shows(&["252 events", "/s\n((open))"]);
        for (rows, columns, instances) in [(40, 120, "1-6 of 6"), (24, 80, "1-4 of 6"), (15, 40, "1-2 of 6")] {
            terminal.resize(rows, columns).shows(&[instances]);
            terminal.tell(&format!("say {rows}")).shows(&[&format!("did say {rows}\n\nrule: holds"), instances]);
            assert!(terminal.rows()[usize::from(rows) - 1].starts_with("↑↓"));
            assert_eq!(terminal.screen().contents().matches("rule:").count(), 1);
        }
        terminal.tell("exit 3").shell.expect("(252 events)");
        terminal.is_restored(3);
    }
}

#[test]
fn keys_browse_instances_and_properties_and_close_it() {
    let case = doors();
    case.folder.write("shuts.prop", "state on { transition { event door_shut() success on } }");
    let mut terminal = Terminal::start(&case, &format!("{VIEW} --prop shuts.prop -- ./program orders </dev/null"));
    terminal.tell("fill 50000").shows(&["instances 1-4 of 50000", "open opener=\"bob\""]);
    terminal.press("\x1b[6~\x1b[B").shows(&["instances 3-6 of 50000"]);
    terminal.press("G\n").shows(&["instances 997-1000 of 50000", "history of door="]);
    let rows = terminal.rows();
    let (door, _) = rows[22].split_once(' ').unwrap();
    terminal.shows(&[&format!("history of {door}\ndoor_open({door}, who=\"bob\") shut → open")]);
    assert!(terminal.screen().cell(22, 1).unwrap().inverse());
    terminal.press("\t").tell("shut 1").shows(&["shuts 2/2", "((on)) 1 door_shut > on 1"]);
    terminal.press("q").shell.expect("\x1b[r");
    terminal.tell("say 30").shell.expect("did say 30");
    assert_eq!(terminal.rows()[22], "did say 30");
    terminal.tell("exit 0").is_restored(0);
}

#[test]
fn an_event_that_moves_several_instances_counts_once_and_its_arrow_for_each() {
    let case = doors();
    let rule = "slice on door
        state shut { transition { event door_open(door) success open } }
        state open { transition { event door_shut() success aired } }
        state aired";
    case.folder.write("rule.prop", rule);
    let mut terminal = Terminal::start(&case, BROWSABLE);
    terminal.tell("fill 3 shut 0").shows(&["4 events", "door_shut > aired 3", "((aired)) 3", "door=2 aired"]);
    terminal.tell("exit 0").is_restored(0);
}

#[test]
fn a_program_that_reads_the_terminal_keeps_the_keyboard() {
    let case = doors();
    let mut terminal = Terminal::start(&case, &format!("{VIEW} -- ./program"));
    terminal.shows(&["The program has the keyboard"]).press("open 12\x7f\nq 2\n");
    terminal.shows(&["did q 2", "door=1 open opener=\"ann\""]).press("\x04").is_restored(2);
}

#[test]
fn escape_sequences_in_strings_and_names_stay_text() {
    let case = doors();
    shell(&case, "cp rule.prop \"$(printf 'a\\033[2Jb.prop')\"").has_status(0);
    let mut terminal = Terminal::start(&case, "NO_COLOR=1 ./monitor --view --prop a*b.prop -- ./program orders");
    terminal.tell("odd 1").shows(&["did odd 1", r"a\u{1b}[2Jb: holds", r#"opener="\u{1b}[2J\"<i>&lt;""#]);
    let written = String::from_utf8_lossy(terminal.shell.transcript());
    assert!(!written.contains("\x1b[2J") && !written.contains(";32m"));
    terminal.tell("exit 0").is_restored(0);
}

#[test]
fn it_gives_the_whole_screen_to_the_report_and_gdb() {
    let case = doors();
    let mut terminal = Terminal::start(&case, BROWSABLE);
    terminal.tell("open 1").shows(&["1 events"]).tell("open 1").shell.expect("(gdb) ");
    let text = terminal.rows().join("\n");
    assert!(text.contains("open -> forced") && text.ends_with("(gdb)") && !text.contains("recent events"), "{text}");
    terminal.shell.send("print 6 * 7\n").expect("= 42").send("kill\n").expect("(y or n)").send("y\n");
    terminal.shell.expect("(gdb) ").send("quit\n");
    terminal.is_restored(VIOLATED);
}

#[test]
fn under_debug_it_is_there_whenever_the_program_runs() {
    let case = doors();
    case.folder.write("shuts.prop", "state on { transition { event door_shut() success on } }");
    let mut terminal = Terminal::start(&case, "./monitor --view --debug --prop rule.prop -- ./program orders");
    terminal.shell.expect("(gdb) ").send("continue\n");
    terminal.tell("open 1").shows(&["1 events"]).tell("open 1").shell.expect("(gdb) ");
    assert!(!terminal.rows().join("\n").contains("recent events"));
    terminal.shell.send("monitor load shuts.prop\n").expect("(gdb) ").send("continue\n");
    terminal.tell("open 2 shut 2").shows(&["door_shut > on 1"]).tell("exit 0");
    terminal.shell.expect("(gdb) ").send("quit\n");
    terminal.is_restored(VIOLATED).shell.send(&format!("{VIEW} --debug --pid $$\n")).expect("another terminal");
}

#[test]
fn it_stays_through_a_violation_that_stops_nothing() {
    let case = doors();
    let mut terminal = Terminal::start(&case, &format!("{VIEW} --on-violation continue -- ./program orders"));
    terminal.tell("fill 2 open 1").shows(&["did open 1", "rule: violated", "> forced 1", "instances 1-1 of 1"]);
    terminal.tell("exit 0").is_restored(VIOLATED);
}

#[test]
fn every_way_out_restores_the_terminal() {
    let case = doors();
    let start = || {
        let mut terminal =
            Terminal::start(&case, &format!("{VIEW} --on-violation stop -- ./program orders </dev/null"));
        terminal.tell("open 1").shows(&["1 events"]);
        terminal
    };
    start().tell("open 1").is_restored(VIOLATED);
    start().tell("crash 0").is_restored(128 + libc::SIGILL);
    start().press("\x03").is_restored(128 + libc::SIGINT);

    let mut terminal = start();
    // `monitor` stops with SIGSTOP if it has yet to take the terminal's SIGTSTP when the program stops.
    terminal.press("\x1a").is_restored_with_any(&[128 + libc::SIGTSTP, 128 + libc::SIGSTOP]).press("fg\n");
    terminal.tell("shut 1").shows(&["2 events"]).tell("exit 0").is_restored(0);

    let youngest = |pid| *children(pid).last().unwrap();
    let mut terminal = start();
    kill(youngest(terminal.shell.pid()), Signal::SIGTERM).unwrap();
    terminal.is_restored(128 + libc::SIGTERM);

    let mut terminal = start();
    let tracer = youngest(youngest(terminal.shell.pid()));
    assert_eq!(proc::status(youngest(tracer)).unwrap().tracer, Some(tracer));
    kill(tracer, Signal::SIGKILL).unwrap();
    terminal.tell("exit 0").is_restored(125);
}

#[test]
fn an_attached_view_has_the_keys_and_ends_with_the_detach() {
    let case = doors();
    let mut terminal = Terminal::start(&case, "./program orders &");
    terminal.shell.expect(PROMPT);
    terminal.tell("say 0").shell.expect("did say 0").send(&format!("{VIEW} --pid $!\n"));
    terminal.shows(&["0 events"]).tell("open 4").shows(&["door=4"]).press("\n").shows(&["history of door=4"]);
    terminal.press("\x03").is_restored(0).tell("exit 0");
}

#[test]
fn a_stopped_terminal_does_not_hold_up_the_program() {
    let case = doors();
    let mut terminal = Terminal::start(&case, &format!("{VIEW} --engine trap -- ./program orders >said"));
    terminal.shows(&["0 events"]).press("\x13").tell("visit 4000");
    until("the end of the visit, with the view stopped,", || case.folder.read("said").contains("did visit"));
    terminal.press("\x11").shows(&["8000 events"]).tell("exit 0").is_restored(0);
}

#[test]
fn go_shows_its_roles_and_their_traffic() {
    let case = doors();
    case.folder.write("pool.go", include_str!("fixtures/pool.go"));
    case.folder
        .write("pool.dot", "digraph { a -> b [label=\"main->worker:int\"]; b -> a [label=\"worker->main:string\"] }");
    shell(&case, "echo module pool >go.mod; go build -o pool .").has_status(0);
    let mut terminal = Terminal::start(&case, "./monitor --view -- ./pool");
    terminal.shows(&["main spawn at pool.go:16 1", "send at pool.go:18 250", "worker receive at pool.go:9 251"]);
    terminal.tell("").is_restored(0);
    let mut terminal = Terminal::start(&case, "./monitor --view --choreography pool.dot -- ./pool");
    terminal.shows(&["main send int to worker 250", "send string to main 250"]).tell("").is_restored(0);
}

#[test]
fn without_a_terminal_it_is_refused_before_the_launch() {
    let refused = shell(&doors(), "monitor --view --prop rule.prop -- echo started");
    refused.has_status(125).shows(&["--view needs a terminal"]).lacks("started");
}
