//! The parts of a run that only look on: the live view, and the estimate of `--stats`.

mod stats;
mod view;

pub use self::stats::{Meter, TimedStop};
pub use self::view::LiveView;

#[derive(Default)]
pub struct Observers {
    /// Dropping the view gives the whole terminal back.
    pub view: Option<LiveView>,
    pub meter: Option<Meter>,
}

impl Observers {
    /// Gives the whole terminal back until the view's next frame.
    pub fn hide_view(&mut self) {
        if let Some(view) = &mut self.view {
            view.hide();
        }
    }

    /// Gives the whole terminal back for good.
    pub fn close_view(&mut self) {
        self.view = None;
    }

    /// Starts to time work for which the program has to wait. `is_start_up` says that the program has yet to start.
    pub fn begin_stop(&mut self, is_start_up: bool) -> Option<TimedStop> {
        self.meter.as_mut()?.begin_stop(is_start_up)
    }

    pub fn end_stop(&mut self, stop: Option<TimedStop>) {
        if let (Some(meter), Some(stop)) = (&mut self.meter, stop) {
            meter.end_stop(stop);
        }
    }
}
