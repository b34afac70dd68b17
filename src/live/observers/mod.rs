//! The parts of a run that only look on: the live view, and the estimate of `--stats`.

mod stats;
mod view;

pub use self::stats::{Meter, TimedStop};
pub use self::view::LiveView;
use super::options::{OnViolation, Options};

#[derive(Default)]
pub struct Observers {
    /// The live view of the automata on the terminal, if it is open. Dropping it gives the whole terminal back to the
    /// program.
    pub view: Option<LiveView>,
    pub meter: Option<Meter>,
}

impl Observers {
    /// Clears the live view from the terminal until its next frame is drawn, so that something else can be printed.
    pub fn hide_view(&mut self) {
        if let Some(view) = &mut self.view {
            view.hide();
        }
    }

    /// Closes the live view for the rest of the run, which gives the whole terminal back to the program.
    pub fn close_view(&mut self) {
        self.view = None;
    }

    /// For `--stats`, starts to time work of the tracer's for which the program has to wait. `is_start_up` says that
    /// the program has yet to start.
    pub fn begin_stop(&mut self, is_start_up: bool) -> Option<TimedStop> {
        self.meter.as_mut()?.begin_stop(is_start_up)
    }

    pub fn end_stop(&mut self, stop: Option<TimedStop>) {
        if let (Some(meter), Some(stop)) = (&mut self.meter, stop) {
            meter.end_stop(stop);
        }
    }

    /// Takes the live view off the terminal, to make room for a report or a debugger. Under `--debug` the view is only
    /// hidden, and comes back whenever the debugger resumes the program. Otherwise it is closed for good.
    pub fn make_way(&mut self, options: &Options) {
        if options.debug { self.hide_view() } else { self.close_view() }
    }

    /// Makes way for the report of a violation, unless the run goes on after it.
    pub fn make_way_for_violation(&mut self, options: &Options) {
        if !matches!(options.on_violation, OnViolation::Continue | OnViolation::Abort(_)) {
            self.make_way(options);
        }
    }
}
