//! A shell with job control, in a terminal emulator.

use std::fs::File;
use std::io::Write;
use std::time::{Duration, Instant};

use harness::{DebugCase, Running, monitor_path};

use crate::shell;

pub const PROMPT: &str = "ready> ";
const END_OF_FRAME: &str = "\x1b[?7h\x1b8";
const TIME_LIMIT: Duration = Duration::from_secs(60);

pub struct Terminal<'a> {
    case: &'a DebugCase,
    pub shell: Running,
    emulator: vt100::Parser,
    /// How much of the shell's transcript the emulator has seen.
    fed: usize,
    /// A pipe called `orders`, for the program to read.
    orders: File,
}

impl<'a> Terminal<'a> {
    /// Starts a shell in a terminal of 80 by 24, and types a line. The shell is `dash`, which does not repair the
    /// terminal's modes after a job, and so hides no mistake.
    pub fn start(case: &'a DebugCase, line: &str) -> Terminal<'a> {
        case.folder.shell(&format!("rm -f orders; mkfifo orders; ln -sf '{}' monitor", monitor_path()));
        let orders = File::options().read(true).write(true).open(case.folder.path("orders")).unwrap();
        let mut command = case.command("dash");
        let mut shell = Running::start_at_terminal(command.arg("-i").env("PS1", PROMPT), 24, 80);
        shell.expect(PROMPT).send("stty -g >modes\n").expect(PROMPT).send(&format!("{line}\n"));
        let emulator = vt100::Parser::new(24.try_into().unwrap(), 80.try_into().unwrap(), 0);
        Terminal { case, shell, emulator, fed: 0, orders }
    }

    /// Sends the program a line of commands, through the pipe `orders`.
    pub fn tell(&mut self, commands: &str) -> &mut Self {
        writeln!(self.orders, "{commands}").unwrap();
        self
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.shell.send(keys);
        self
    }

    pub fn resize(&mut self, rows: u16, columns: u16) -> &mut Self {
        self.screen();
        self.emulator.screen_mut().set_size(rows.try_into().unwrap(), columns.try_into().unwrap());
        shell(self.case, &format!("stty -F /proc/{}/fd/2 rows {rows} cols {columns}", self.shell.pid())).has_status(0);
        self
    }

    pub fn screen(&mut self) -> &vt100::Screen {
        self.emulator.process(&self.shell.transcript()[self.fed..]);
        self.fed = self.shell.transcript().len();
        self.emulator.screen()
    }

    /// The rows, without the lines and blanks that only fill them.
    pub fn rows(&mut self) -> Vec<String> {
        let plain = |row: String| row.replace(['─', '━', '┬', '├', '└'], " ").replace(['▷', '▶'], ">");
        let rows = self.screen().rows(0, u16::MAX).map(plain);
        rows.map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
    }

    /// Reads frames until the screen has all the pieces.
    #[track_caller]
    pub fn shows(&mut self, pieces: &[&str]) -> &mut Self {
        let deadline = Instant::now() + TIME_LIMIT;
        loop {
            self.shell.expect(END_OF_FRAME);
            let text = self.rows().join("\n") + "\n";
            if pieces.iter().all(|piece| text.contains(piece)) {
                return self;
            }
            assert!(Instant::now() < deadline, "not all of {pieces:?} in:\n{text}");
        }
    }

    /// Waits for the shell, and asserts that the modes are as they were and that every row scrolls again.
    #[track_caller]
    pub fn is_restored(&mut self, status: i32) -> &mut Self {
        self.is_restored_with_any(&[status])
    }

    #[track_caller]
    pub fn is_restored_with_any(&mut self, statuses: &[i32]) -> &mut Self {
        self.shell.expect(PROMPT).send("s=$?; seq 101 140; stty -g | cmp - modes; echo $?-$s.\n");
        let answer = self.shell.expect("140\r\n").until(PROMPT);
        assert!(statuses.iter().any(|status| answer.contains(&format!("0-{status}."))), "{:#?}", self.rows());
        let rows = self.rows();
        assert_eq!(rows[rows.len() - 3], "140", "{rows:#?}");
        self
    }
}
