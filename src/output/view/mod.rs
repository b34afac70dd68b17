//! The live view: a panel at the bottom of the terminal, drawn from samples that the agent takes.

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
pub use self::model::{Board, Edge, Focus, Node, NodeKind, Row, Sample};
use self::panel::Panel;
pub use self::screen::Rescue;
use self::screen::Screen;
use crate::target::process::Front;

const FRAME: Duration = Duration::from_millis(120);

/// Who gets what the user types. The view never takes input away from a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keyboard {
    View,
    Program,
}

/// What the view wants at a tick.
pub enum Wish {
    Nothing,
    Sample(Focus),
    Close,
}

/// Dropping it restores the terminal.
pub struct View {
    screen: Screen,
    panel: Panel,
    typed: Vec<u8>,
    next_frame: Instant,
}

impl View {
    /// It starts a thread, so call it once the program has been launched.
    pub fn open(front: &Front, keyboard: Keyboard) -> Result<View> {
        let (screen, panel) = (Screen::open(front, keyboard)?, Panel::new(keyboard));
        Ok(View { screen, panel, typed: Vec::new(), next_frame: Instant::now() })
    }

    pub fn tick(&mut self) -> Wish {
        self.typed.extend(self.screen.typed());
        let keys = keys::take(&mut self.typed);
        keys.iter().for_each(|&key| self.panel.press(key));
        if keys.contains(&Key::Close) {
            Wish::Close
        } else if keys.is_empty() && Instant::now() < self.next_frame {
            Wish::Nothing
        } else {
            self.next_frame = Instant::now() + FRAME;
            Wish::Sample(self.panel.focus())
        }
    }

    pub fn show(&mut self, sample: &Sample) {
        self.screen.draw(|buffer| self.panel.paint(sample, buffer));
    }

    /// Restores the terminal until the next sample is shown. That is a frame away, so a debugger's steps cause no flicker.
    pub fn hide(&mut self) {
        self.next_frame = Instant::now() + FRAME;
        self.screen.hide();
    }
}
