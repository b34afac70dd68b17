//! The live view: a panel at the bottom of the terminal, drawn from samples that the tracer takes.
//!
//! `model` is what a sample holds. `panel` lays a sample out, with `automaton`, `rates` and `text`, and acts on `keys`.
//! `screen` owns the terminal.

mod automaton;
mod keys;
mod model;
mod panel;
mod rates;
mod screen;
mod text;

use std::time::{Duration, Instant};

use anyhow::Result;

use self::keys::Key;
pub use self::model::{Edge, Focus, Node, NodeKind, PropertySample, Row, Sample};
use self::panel::Panel;
pub use self::screen::SavedTerminal;
use self::screen::Screen;
use crate::target::process::FrontProcess;

const FRAME_INTERVAL: Duration = Duration::from_millis(120);

/// Who gets what the user types: the terminal panel of `--view`, or the monitored program. The panel never takes input
/// away from a program that reads the terminal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keyboard {
    View,
    Program,
}

/// What the live terminal panel of `--view` asks the tracer to do next, as the result of [`View::tick`].
pub enum ViewRequest {
    Nothing,
    /// It is time to redraw the live terminal panel. The tracer is to read the monitor's present state, for the
    /// property and the list rows that the user has selected in `Focus`, and pass it to [`View::show`].
    Sample(Focus),
    /// The user has pressed `q` to close the panel.
    Close,
}

/// The live panel that `--view` draws at the bottom of the terminal while the program runs. Dropping it restores the
/// terminal.
pub struct View {
    screen: Screen,
    panel: Panel,
    typed: Vec<u8>,
    next_frame: Instant,
}

impl View {
    /// Opens the live panel on the terminal. This starts a thread, and launching the program needs a single-threaded
    /// `fork`, so call this only after the launch.
    pub fn open(front: &FrontProcess, keyboard: Keyboard) -> Result<View> {
        let screen = Screen::open(front, keyboard)?;
        let panel = Panel::new(keyboard);
        Ok(View { screen, panel, typed: Vec::new(), next_frame: Instant::now() })
    }

    /// Acts on the keys that the user has typed, and says whether it is time to redraw the panel or to close it.
    pub fn tick(&mut self) -> ViewRequest {
        self.typed.extend(self.screen.typed());
        let keys = keys::take(&mut self.typed);
        for &key in &keys {
            self.panel.press(key);
        }
        if keys.contains(&Key::Close) {
            ViewRequest::Close
        } else if keys.is_empty() && Instant::now() < self.next_frame {
            ViewRequest::Nothing
        } else {
            self.next_frame = Instant::now() + FRAME_INTERVAL;
            ViewRequest::Sample(self.panel.focus())
        }
    }

    pub fn show(&mut self, sample: &Sample) {
        self.screen.draw(|buffer| self.panel.paint(sample, buffer));
    }

    /// Erases the panel and restores the terminal until the next redraw. That redraw is put off by a whole refresh
    /// interval, so that the panel does not flicker while a debugger single-steps.
    pub fn hide(&mut self) {
        self.next_frame = Instant::now() + FRAME_INTERVAL;
        self.screen.hide();
    }
}
