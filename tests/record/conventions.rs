//! Completions, manual pages, `--quiet`, `-`, `NO_COLOR` and the progress bar.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Stdio};

use harness::{Folder, until};

use crate::{replay, shell, with_fixtures, with_subject};

#[test]
fn bash_completes_options_and_their_values() {
    let folder = with_fixtures();
    shell(&folder, "monitor completions bash > monitor.bash").expect(0, &[]);
    let complete = |before: &str, word: &str| {
        let words = format!("COMP_WORDS=(monitor {before} {word}); COMP_CWORD=2");
        let script = format!(". ./monitor.bash; {words}; _monitor monitor {word} {before}; echo ${{COMPREPLY[*]}}");
        folder.start(&["bash", "-c", &script]).finish().output
    };
    assert_eq!(complete("--verbose", "--reco"), "--record\n");
    assert_eq!(complete("--on-violation", "s"), "serve stop\n");
    assert_eq!(complete("replay", "--qu"), "--quiet\n");
    for other in ["zsh", "fish"] {
        assert!(shell(&folder, &format!("monitor completions {other}")).output.contains("on-violation"));
    }
}

#[test]
fn the_manual_has_the_options_and_a_page_for_each_subcommand() {
    let folder = with_fixtures();
    let page = shell(&folder, "monitor man").output;
    for piece in [".TH monitor 1", "\\-\\-record", "Exit status", "NO_COLOR", "monitor\\-replay(1)"] {
        assert!(page.contains(piece), "no {piece} in\n{page}");
    }
    let pages = shell(&folder, "monitor man -o man1 && cat man1/monitor.1 man1/monitor-replay.1");
    assert!(pages.expect(0, &[]).output.contains(".TH monitor-replay 1"));
    shell(&folder, "monitor man > /dev/full").expect(2, &["No space left"]);
}

#[test]
fn quiet_says_only_what_is_wrong() {
    let folder = with_subject();
    assert_eq!(folder.monitor("-q --prop held.prop --record run.jsonl ./subject fresh").expect(0, &[]).errors, "");
    assert_eq!(folder.verdict_and_events(), ("satisfied".into(), 2));
    assert_eq!(replay(&folder, "--quiet --prop held.prop run.jsonl").expect(0, &[]).errors, "");
    folder.monitor("-q --prop held.prop ./subject family").expect(66, &["id = 1", "held: violated"]);
    folder.monitor("-q --prop held.prop ./subject signal 9").expect(137, &["held: inconclusive"]);
}

#[test]
fn a_dash_is_standard_input() {
    let folder = with_subject();
    shell(&folder, "cat family-v1.jsonl | monitor replay --prop held.prop -").expect(1, &["held: violated"]);
    shell(&folder, "monitor replay --prop - family-v1.jsonl < held.prop").expect(1, &["stdin: violated"]);
    shell(&folder, "cat held.prop | monitor --prop - ./subject fresh").expect(0, &["stdin: satisfied (2 events)"]);
    assert!(shell(&folder, "monitor graph - < held.prop").output.contains("digraph"));
    shell(&folder, "echo 'digraph {' | monitor --choreography - ./subject fresh").expect(125, &["stdin:"]);
    shell(&folder, "monitor replay --prop - - < held.prop").expect(2, &["standard input is already in use"]);
    shell(&folder, "monitor --prop - --listen - ./subject < held.prop").expect(125, &["already in use"]);
}

#[test]
fn a_dash_is_standard_output_unless_a_program_has_that() {
    let folder = with_subject();
    let replaying = |options| shell(&folder, &format!("monitor replay --prop held.prop {options} family-v1.jsonl"));
    let report: serde_json::Value = serde_json::from_str(&replaying("--report -").expect(1, &[]).output).unwrap();
    assert_eq!(report["properties"][0]["verdict"], "violated");
    assert!(replaying("--html -").output.starts_with("<!DOCTYPE html>"));
    replaying("--report - --html -").expect(2, &["cannot share"]);
    for option in ["--report", "--html", "--record", "--core"] {
        shell(&folder, &format!("monitor --prop held.prop {option} - ./subject fresh")).expect(125, &["needs a file"]);
    }
    assert!(!folder.path("-").exists());
}

/// Starts `monitor` with its output on a terminal, and gives the terminal's other end.
fn at_terminal(folder: &Folder, arguments: &str, no_color: &str) -> (Child, File) {
    let terminal = nix::pty::openpty(None, None).unwrap();
    let mut command = folder.command(folder.monitor_path());
    command.args(arguments.split(' ')).env("TERM", "xterm").env("NO_COLOR", no_color);
    command.env_remove("CLICOLOR").env_remove("CLICOLOR_FORCE");
    // Copies of the descriptors are close-on-exec, so unlike the originals they do not leak into other tests' programs.
    let [stdout, stderr, screen] =
        [&terminal.slave, &terminal.slave, &terminal.master].map(|end| end.try_clone().unwrap());
    (command.stdin(Stdio::piped()).stdout(stdout).stderr(stderr).spawn().unwrap(), screen.into())
}

/// Appends to `shown` what has been written to the terminal, without waiting for more.
fn collect(mut terminal: &File, shown: &mut Vec<u8>) {
    nix::fcntl::fcntl(terminal, nix::fcntl::F_SETFL(nix::fcntl::OFlag::O_NONBLOCK)).unwrap();
    // The read always ends in an error, as it would block or as the terminal has been closed.
    let _ = terminal.read_to_end(shown);
}

fn finish(mut child: Child, terminal: &File, shown: &mut Vec<u8>) {
    child.stdin = None;
    while child.try_wait().unwrap().is_none() {
        collect(terminal, shown);
        std::thread::yield_now();
    }
    collect(terminal, shown);
}

#[test]
fn no_color_turns_off_every_colour() {
    let folder = with_fixtures();
    folder.write("wrong.prop", "state a { transition { event f() success b } }");
    for arguments in ["replay --prop held.prop family-v1.jsonl", "graph wrong.prop", "--help", "--nonsense"] {
        for no_color in ["", "1"] {
            let (child, terminal) = at_terminal(&folder, arguments, no_color);
            let mut shown = Vec::new();
            finish(child, &terminal, &mut shown);
            assert!(!shown.is_empty());
            let is_colour = |sequence: &[u8]| sequence.iter().find(|byte| byte.is_ascii_alphabetic()) == Some(&b'm');
            assert_eq!(
                shown.split(|&byte| byte == 0x1b).skip(1).any(is_colour),
                no_color.is_empty(),
                "{arguments} with NO_COLOR={no_color}"
            );
        }
    }
}

#[test]
fn a_long_replay_shows_its_progress_below_the_messages_and_then_clears_it() {
    let folder = with_fixtures();
    let (child, terminal) = at_terminal(&folder, "replay --prop held.prop -", "1");
    let mut input = child.stdin.as_ref().unwrap();
    let mut shown = Vec::new();
    let screen = |shown: &[u8]| {
        let mut emulator = vt100::Parser::new(24.try_into().unwrap(), 80.try_into().unwrap(), 0);
        emulator.process(shown);
        emulator.screen().contents()
    };
    until("a progress bar", || {
        input.write_all(b"take,1\ngive,1\n").unwrap();
        collect(&terminal, &mut shown);
        screen(&shown).starts_with("replaying")
    });
    input.write_all(b"give,2\n").unwrap();
    finish(child, &terminal, &mut shown);
    let screen = screen(&shown);
    assert!(screen.starts_with("monitor: property held violated for id = 2"), "{screen}");
    assert!(screen.contains("\nmonitor: held: violated") && !screen.contains("replaying"), "{screen}");
}
