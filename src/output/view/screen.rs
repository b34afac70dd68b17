//! The bottom rows of the terminal.
//!
//! The rows above them are made the terminal's scrolling region, and the cursor stays there, so the program writes to
//! its terminal as it always does. Each frame is one write, which the kernel keeps apart from the program's. A thread
//! does the writing, so that a terminal which is slow or stopped costs frames and never holds up the tracer.

use std::fmt::Write as _;
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::mpsc::{SyncSender, sync_channel};

use anyhow::{Context, Result, ensure};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::termios::{LocalFlags, SetArg, SpecialCharacterIndices, Termios, tcgetattr, tcsetattr};
use ratatui_core::buffer::{Buffer, Cell};
use ratatui_core::layout::{Rect, Size};
use ratatui_core::style::{Color, Modifier};
use ratatui_core::text::Span;

use super::Keyboard;
use crate::output::report;
use crate::target::process::FrontProcess;
use crate::target::process::terminal;

const MIN_TERMINAL: Size = Size { width: 40, height: 15 };
const MAX_PANEL: Size = Size { width: 240, height: 32 };
/// The escape sequences that give the live panel's rows back to the terminal: they reset the scrolling region to the
/// whole screen, and erase what is below the cursor.
const RELEASE: &str = "\x1b7\x1b[r\x1b8\x1b[J";
/// Normally a redraw writes only the rows that have changed. Once in this many redraws it writes them all, since the
/// program may have cleared the screen.
const REPAINT_FRAMES: u32 = 8;

/// The bottom rows of the terminal, on which the live panel of `--view` is drawn. Dropping it restores the terminal.
pub struct Screen {
    device: File,
    writer: SyncSender<String>,
    front: FrontProcess,
    keyboard: Keyboard,
    has_colour: bool,
    /// The size of the terminal and the text of the panel's rows at the last redraw, so that only changed rows need be
    /// written. It is `None` while the panel is hidden.
    shown: Option<(Size, Vec<String>)>,
    /// The terminal's modes before and after the panel turned off echo and line buffering in order to read keys. It is
    /// `None` while the panel is not reading keys.
    modes: Option<(Termios, Termios)>,
    frames: u32,
}

/// The terminal's modes from before `--view` changed them. The tracer's parent process keeps them, so that it can
/// restore the terminal if the tracer is killed.
pub struct SavedTerminal {
    device: File,
    modes: Termios,
}

fn open() -> Result<File> {
    ensure!(std::env::var_os("TERM").is_none_or(|name| name != "dumb"), "--view cannot draw with TERM=dumb");
    terminal::open().context("--view needs a terminal; without one, use --html or --report")
}

impl SavedTerminal {
    /// Saves the terminal's modes. Fails if there is no terminal on which `--view` could draw its panel.
    pub fn prepare() -> Result<SavedTerminal> {
        let device = open()?;
        Ok(SavedTerminal { modes: tcgetattr(&device)?, device })
    }

    pub fn restore(&self) {
        if nix::unistd::tcgetpgrp(&self.device) == Ok(nix::unistd::getpgrp()) {
            _ = (&self.device).write_all(RELEASE.as_bytes());
            _ = tcsetattr(&self.device, SetArg::TCSANOW, &self.modes);
        }
    }
}

impl Screen {
    pub fn open(front: &FrontProcess, keyboard: Keyboard) -> Result<Screen> {
        let device = open()?;
        let (writer, texts) = sync_channel::<String>(0);
        let mut output = device.try_clone()?;
        let write = move || {
            for text in texts {
                // If the write to the terminal fails, only this redraw is lost, and the run goes on.
                output.write_all(text.as_bytes()).ok();
            }
        };
        std::thread::Builder::new().spawn(write).context("cannot start the view")?;
        let has_colour = report::allows_colour();
        Ok(Screen { device, writer, front: front.clone(), keyboard, has_colour, shown: None, modes: None, frames: 0 })
    }

    /// The size of the terminal, or `None` if it is too small for the panel, or if neither `monitor` nor the traced
    /// program is its foreground job.
    fn room(&self) -> Option<Size> {
        let mut size = libc::winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
        // SAFETY: the call only fills `size`. If it fails, the size stays too small.
        unsafe { libc::ioctl(self.device.as_raw_fd(), libc::TIOCGWINSZ, &mut size) };
        let fits = size.ws_col >= MIN_TERMINAL.width && size.ws_row >= MIN_TERMINAL.height;
        (fits && terminal::is_ours(&self.device, &self.front)).then(|| Size::new(size.ws_col, size.ws_row))
    }

    /// Redraws the panel at the bottom of the terminal with what `paint` puts into the buffer. The redraw is dropped if
    /// the last one is still being written.
    pub fn draw(&mut self, paint: impl FnOnce(&mut Buffer)) {
        let Some(size) = self.room() else {
            self.hide();
            return;
        };
        let height = (size.height / 3 * 2).min(MAX_PANEL.height);
        // The terminal's last column is left empty, because writing there could make the line wrap.
        let mut buffer = Buffer::empty(Rect::new(0, 0, (size.width - 1).min(MAX_PANEL.width), height));
        paint(&mut buffer);
        let rows: Vec<_> = buffer.content.chunks(buffer.area.width.into()).map(|cells| self.encode(cells)).collect();

        let above = size.height - height;
        let mut text = String::new();
        let known = self.shown.as_ref().filter(|(shown, _)| *shown == size).map(|(_, rows)| rows);
        if known.is_none() {
            // Scroll the screen up to make room for the panel. Vertical tabs do that as newlines would, but keep the
            // cursor's column.
            _ = write!(text, "{RELEASE}{}\x1b[{height}A", "\x0b".repeat(height.into()));
        }
        let known = known.filter(|_| !self.frames.is_multiple_of(REPAINT_FRAMES));
        _ = write!(text, "\x1b7\x1b[1;{above}r\x1b[?7l");
        for (index, row) in rows.iter().enumerate().filter(|&(index, row)| known.is_none_or(|old| old[index] != *row)) {
            _ = write!(text, "\x1b[{};1H\x1b[m\x1b[K{row}", usize::from(above) + index + 1);
        }
        if self.writer.try_send(text + "\x1b[m\x1b[?7h\x1b8").is_ok() {
            self.shown = Some((size, rows));
            self.frames = self.frames.wrapping_add(1);
            if self.keyboard == Keyboard::View && self.modes.is_none() {
                self.modes = self.take_keyboard().ok();
            }
        }
    }

    /// Encodes one row of the terminal's character `cells` as text, with ANSI escape sequences for their colours and
    /// styles.
    fn encode(&self, cells: &[Cell]) -> String {
        let mut text = String::new();
        let mut style = (Color::Reset, Modifier::empty());
        // The number of terminal cells still to skip, because the double-width character before them covers them.
        let mut covered = 0;
        let used = cells.iter().rposition(|cell| *cell != Cell::EMPTY).map_or(0, |last| last + 1);
        for cell in &cells[..used] {
            if covered > 0 {
                covered -= 1;
                continue;
            }
            if style != (cell.fg, cell.modifier) {
                style = (cell.fg, cell.modifier);
                let modifiers = [(Modifier::BOLD, ";1"), (Modifier::DIM, ";2"), (Modifier::REVERSED, ";7")];
                let colours =
                    [(Color::Red, ";31"), (Color::Green, ";32"), (Color::Yellow, ";33"), (Color::Cyan, ";36")];
                text += "\x1b[0";
                for (modifier, code) in modifiers {
                    if cell.modifier.contains(modifier) {
                        text += code;
                    }
                }
                for (colour, code) in colours {
                    if self.has_colour && cell.fg == colour {
                        text += code;
                    }
                }
                text += "m";
            }
            text += cell.symbol();
            covered = Span::raw(cell.symbol()).width().saturating_sub(1);
        }
        text
    }

    /// Sets the terminal to deliver each key at once, without echo. Ctrl-C and Ctrl-Z still send their signals. Returns
    /// the modes from before and after.
    fn take_keyboard(&self) -> nix::Result<(Termios, Termios)> {
        let found = tcgetattr(&self.device)?;
        let mut ours = found.clone();
        ours.local_flags.remove(LocalFlags::ICANON | LocalFlags::ECHO);
        ours.control_chars[SpecialCharacterIndices::VMIN as usize] = 1;
        tcsetattr(&self.device, SetArg::TCSANOW, &ours)?;
        Ok((found, tcgetattr(&self.device)?))
    }

    /// Whether the terminal is still in the mode that the panel set for reading keys. It is not if something else, such
    /// as a shell or a prompt for a password, has changed the terminal's modes.
    fn has_keyboard(&self) -> bool {
        self.modes.as_ref().is_some_and(|(_, ours)| tcgetattr(&self.device).as_ref() == Ok(ours))
    }

    /// The bytes that have been typed. The tracer is in a background process group and may not read the terminal, so
    /// its parent, the front process, reads them for it.
    pub fn typed(&self) -> Vec<u8> {
        let is_waiting =
            || poll(&mut [PollFd::new(self.device.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1);
        if self.has_keyboard() && is_waiting() {
            self.front.ask_for_keys();
        }
        self.front.take_keys()
    }

    /// Erases the panel, and puts back the terminal's modes if the panel had changed them. Returns only when the
    /// terminal is as it was before.
    pub fn hide(&mut self) {
        let has_keyboard = self.has_keyboard();
        if let Some((found, _)) = self.modes.take().filter(|_| has_keyboard) {
            _ = tcsetattr(&self.device, SetArg::TCSANOW, &found);
        }
        if self.shown.take().is_some() {
            // The channel has no buffer, so the second `send` returns only when the first text has been written.
            _ = self.writer.send(RELEASE.into()).and_then(|()| self.writer.send(String::new()));
        }
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.hide();
    }
}
