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
use crate::target::process::Front;
use crate::target::process::terminal;

const LEAST: Size = Size { width: 40, height: 15 };
const MOST: Size = Size { width: 240, height: 32 };
/// Makes the whole screen scroll again, and erases what is below the cursor.
const RELEASE: &str = "\x1b7\x1b[r\x1b8\x1b[J";
/// Every so many frames all rows are written, since the program may have cleared the screen.
const REPAINT_FRAMES: u32 = 8;

/// Dropping it restores the terminal.
pub struct Screen {
    device: File,
    writer: SyncSender<String>,
    front: Front,
    keyboard: Keyboard,
    has_colour: bool,
    /// The size of the terminal, and our rows as they were last written.
    shown: Option<(Size, Vec<String>)>,
    /// The modes as we found them, and as we set them.
    modes: Option<(Termios, Termios)>,
    frames: u32,
}

/// For the front, to restore the terminal if the tracer is killed.
pub struct Rescue {
    device: File,
    modes: Termios,
}

fn open() -> Result<File> {
    ensure!(std::env::var_os("TERM").is_none_or(|name| name != "dumb"), "--view cannot draw with TERM=dumb");
    terminal::open().context("--view needs a terminal; without one, use --html or --report")
}

impl Rescue {
    /// Fails where there can be no view.
    pub fn prepare() -> Result<Rescue> {
        let device = open()?;
        Ok(Rescue { modes: tcgetattr(&device)?, device })
    }

    pub fn restore(&self) {
        if nix::unistd::tcgetpgrp(&self.device) == Ok(nix::unistd::getpgrp()) {
            _ = (&self.device).write_all(RELEASE.as_bytes());
            _ = tcsetattr(&self.device, SetArg::TCSANOW, &self.modes);
        }
    }
}

impl Screen {
    pub fn open(front: &Front, keyboard: Keyboard) -> Result<Screen> {
        let (device, (writer, texts)) = (open()?, sync_channel::<String>(0));
        let mut output = device.try_clone()?;
        let write = move || texts.iter().for_each(|text| _ = output.write_all(text.as_bytes()));
        std::thread::Builder::new().spawn(write).context("cannot start the view")?;
        let has_colour = report::allows_colour();
        Ok(Screen { device, writer, front: front.clone(), keyboard, has_colour, shown: None, modes: None, frames: 0 })
    }

    /// The size of the terminal, if it is ours to draw on and large enough.
    fn room(&self) -> Option<Size> {
        let mut size = libc::winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
        // SAFETY: the call only fills `size`. If it fails, the size stays too small.
        unsafe { libc::ioctl(self.device.as_raw_fd(), libc::TIOCGWINSZ, &mut size) };
        let fits = size.ws_col >= LEAST.width && size.ws_row >= LEAST.height;
        (fits && terminal::is_ours(&self.device, &self.front)).then(|| Size::new(size.ws_col, size.ws_row))
    }

    /// Shows what `paint` puts into our rows, unless the terminal is still busy with the last frame.
    pub fn draw(&mut self, paint: impl FnOnce(&mut Buffer)) {
        let Some(size) = self.room() else { return self.hide() };
        let height = (size.height / 3 * 2).min(MOST.height);
        // The last column stays empty, where a terminal would wrap.
        let mut buffer = Buffer::empty(Rect::new(0, 0, (size.width - 1).min(MOST.width), height));
        paint(&mut buffer);
        let rows: Vec<_> = buffer.content.chunks(buffer.area.width.into()).map(|cells| self.encode(cells)).collect();

        let (above, mut text) = (size.height - height, String::new());
        let known = self.shown.as_ref().filter(|(shown, _)| *shown == size).map(|(_, rows)| rows);
        if known.is_none() {
            // Unlike a newline, a vertical tab keeps the cursor's column.
            _ = write!(text, "{RELEASE}{}\x1b[{height}A", "\x0b".repeat(height.into()));
        }
        let known = known.filter(|_| !self.frames.is_multiple_of(REPAINT_FRAMES));
        _ = write!(text, "\x1b7\x1b[1;{above}r\x1b[?7l");
        for (index, row) in rows.iter().enumerate().filter(|&(index, row)| known.is_none_or(|old| old[index] != *row)) {
            _ = write!(text, "\x1b[{};1H\x1b[m\x1b[K{row}", usize::from(above) + index + 1);
        }
        if self.writer.try_send(text + "\x1b[m\x1b[?7h\x1b8").is_ok() {
            (self.shown, self.frames) = (Some((size, rows)), self.frames.wrapping_add(1));
            if self.keyboard == Keyboard::View && self.modes.is_none() {
                self.modes = self.take_keyboard().ok();
            }
        }
    }

    fn encode(&self, cells: &[Cell]) -> String {
        let (mut text, mut look, mut covered) = (String::new(), (Color::Reset, Modifier::empty()), 0);
        let used = cells.iter().rposition(|cell| *cell != Cell::EMPTY).map_or(0, |last| last + 1);
        for cell in &cells[..used] {
            if covered > 0 {
                covered -= 1;
                continue;
            }
            if look != (cell.fg, cell.modifier) {
                look = (cell.fg, cell.modifier);
                let modifiers = [(Modifier::BOLD, ";1"), (Modifier::DIM, ";2"), (Modifier::REVERSED, ";7")];
                let colours =
                    [(Color::Red, ";31"), (Color::Green, ";32"), (Color::Yellow, ";33"), (Color::Cyan, ";36")];
                text += "\x1b[0";
                text.extend(modifiers.iter().filter(|(it, _)| cell.modifier.contains(*it)).map(|(_, code)| *code));
                text.extend(colours.iter().filter(|(it, _)| self.has_colour && cell.fg == *it).map(|(_, code)| *code));
                text += "m";
            }
            text += cell.symbol();
            covered = Span::raw(cell.symbol()).width().saturating_sub(1);
        }
        text
    }

    /// Keys come one by one and unseen. Ctrl-C and Ctrl-Z still send their signals.
    fn take_keyboard(&self) -> nix::Result<(Termios, Termios)> {
        let found = tcgetattr(&self.device)?;
        let mut ours = found.clone();
        ours.local_flags.remove(LocalFlags::ICANON | LocalFlags::ECHO);
        ours.control_chars[SpecialCharacterIndices::VMIN as usize] = 1;
        tcsetattr(&self.device, SetArg::TCSANOW, &ours)?;
        Ok((found, tcgetattr(&self.device)?))
    }

    /// Whoever has changed the modes since, such as a shell or a prompt for a password, has the keyboard.
    fn has_keyboard(&self) -> bool {
        self.modes.as_ref().is_some_and(|(_, ours)| tcgetattr(&self.device).as_ref() == Ok(ours))
    }

    /// What has been typed. The tracer is in the background and may not read it, so the front does.
    pub fn typed(&self) -> Vec<u8> {
        let is_waiting =
            || poll(&mut [PollFd::new(self.device.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1);
        if self.has_keyboard() && is_waiting() {
            self.front.ask_for_keys();
        }
        self.front.take_keys()
    }

    /// Returns once the terminal is as it was.
    pub fn hide(&mut self) {
        let has_keyboard = self.has_keyboard();
        if let Some((found, _)) = self.modes.take().filter(|_| has_keyboard) {
            _ = tcsetattr(&self.device, SetArg::TCSANOW, &found);
        }
        if self.shown.take().is_some() {
            // The writer takes the second text when it has written the first.
            _ = self.writer.send(RELEASE.into()).and_then(|()| self.writer.send(String::new()));
        }
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.hide();
    }
}
