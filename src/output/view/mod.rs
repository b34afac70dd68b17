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

/// The receiver of what the user types. The view never takes input away from a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keyboard {
    View,
    Program,
}

/// What the view asks of the tracer, as the result of [`View::tick`].
pub enum ViewRequest {
    Nothing,
    /// A frame is due: take a sample with this focus, and pass it to [`View::show`].
    Sample(Focus),
    /// The user has closed the view.
    Close,
}

/// An open view. Dropping it restores the terminal.
pub struct View {
    screen: Screen,
    panel: Panel,
    typed: Vec<u8>,
    next_frame: Instant,
}

impl View {
    /// Opens the view. This starts a thread, so call it only after the program has been launched.
    pub fn open(front: &FrontProcess, keyboard: Keyboard) -> Result<View> {
        let screen = Screen::open(front, keyboard)?;
        let panel = Panel::new(keyboard);
        Ok(View { screen, panel, typed: Vec::new(), next_frame: Instant::now() })
    }

    /// Acts on the keys that have been typed, and says whether a new frame is due.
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

    /// Restores the terminal until the next sample is shown. That sample is put off by a whole frame, so that the view
    /// does not flicker between a debugger's steps.
    pub fn hide(&mut self) {
        self.next_frame = Instant::now() + FRAME_INTERVAL;
        self.screen.hide();
    }
}
