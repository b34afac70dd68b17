//! What violations and crashes look like.

mod go;

use super::history::{
    DEPTH_HINT, history_heading, history_rows, needs_deeper_stacks, no_past_remark, only_move, rows_of,
};
use super::page::{Page, Tone};
use super::values::list;
use crate::base::frames::{base_name, own_frames, without_start_up};
use crate::base::report::{Cause, Lost, Move, Outcome, StackFrame, Violation, ViolationKind};
use crate::base::text::count;

/// The most bytes of an executable's name that the kernel keeps as the name of its threads.
const THREAD_NAME_BYTES: usize = 15;

impl Violation {
    /// The violation as the terminal shows it.
    pub fn render(&self, colour: bool) -> String {
        let mut page = Page::new(colour);
        page.violation(self);
        page.finish()
    }

    /// The violation as plain text, as [`Violation::render`] gives it, but without the list of events that led to it
    /// and without the backtrace.
    pub(super) fn render_brief(&self) -> String {
        let mut page = Page::new(false);
        page.opening(self);
        page.closing(self);
        page.finish()
    }

    /// The two parts of [`Violation::render_brief`]: the text that comes before the stacks, and the text after them.
    pub(super) fn render_around_stacks(&self) -> [String; 2] {
        [Page::opening, Page::closing].map(|add| {
            let mut page = Page::new(false);
            add(&mut page, self);
            page.finish()
        })
    }

    /// The frames that the report shows as the place of the violation: those of [`Violation::main_stack`], without the
    /// start-up. For a goroutine's violation, the runtime's frames are cut from both ends.
    pub(super) fn frames(&self) -> &[StackFrame] {
        if self.go.is_some() { own_frames(&self.backtrace) } else { without_start_up(self.main_stack()) }
    }

    /// The heading for [`Violation::frames`].
    pub(super) fn frames_heading(&self) -> &'static str {
        if self.kind == ViolationKind::Pending { "began at" } else { "backtrace" }
    }

    /// The frames of every stack that the report shows.
    pub(super) fn all_frames(&self) -> impl Iterator<Item = &StackFrame> {
        self.frames().iter().chain(self.history.iter().flat_map(|step| without_start_up(&step.stack)))
    }

    /// The parts of a note that says who caused the violation, such as `server`, `thread 42 "worker"` and `process 41`.
    fn culprit(&self) -> Vec<String> {
        let mut parts = Vec::new();
        if let Some(index) = self.event_index {
            parts.push(format!("event {index}"));
        }
        let executable = self.executable.as_deref().map(base_name);
        if let Some(executable) = executable {
            parts.push(executable.to_owned());
        }
        // The thread that happens to end the process is not to blame for what is pending.
        let thread = self.thread.filter(|_| self.kind != ViolationKind::Pending);
        if let Some(thread) = thread {
            let inherited = executable.unwrap_or_default().bytes().take(THREAD_NAME_BYTES);
            parts.push(match &self.thread_name {
                Some(name) if !name.bytes().eq(inherited) => format!("thread {thread} \"{name}\""),
                _ => format!("thread {thread}"),
            });
        }
        if let Some(process) = self.process.filter(|&process| Some(process) != thread) {
            parts.push(format!("process {process}"));
        }
        parts
    }
}

impl Page {
    pub fn violation(&mut self, violation: &Violation) {
        self.opening(violation);
        self.backtrace(violation.frames_heading(), violation.frames());
        if violation.go.is_none() {
            self.history(Some(&history_heading(violation)), &rows_of(violation), &violation.binding);
            if let Some(remark) = no_past_remark(violation) {
                self.heading(&remark);
            }
        } else if !violation.history.is_empty() {
            self.heading(&history_heading(violation));
            for step in &violation.history {
                self.plain("    ").plain(&step.event).end_line();
            }
        }
        if needs_deeper_stacks(violation) {
            self.put(Tone::Faint, format!("    {DEPTH_HINT}")).end_line();
        }
        self.closing(violation);
        self.build_ids(violation.all_frames());
        if let Some(line) = &violation.suppression {
            self.heading("to suppress this, add to a file of --suppressions");
            self.plain("    ").plain(line).end_line();
        }
    }

    /// Adds the lines that come before the stacks.
    fn opening(&mut self, violation: &Violation) {
        if let Some(finding) = &violation.go {
            self.go_violation(violation, finding);
            return;
        }
        self.prefix();
        if let Some(message) = &violation.message {
            self.put(Tone::Bad, message).end_line();
            self.plain("  ");
        }
        self.plain("property ").put(Tone::Strong, &violation.property).plain(" ").put(Tone::Bad, "violated");
        if !violation.binding.is_empty() {
            self.plain(" for ").put(Tone::Strong, list(&violation.binding, " = "));
        }
        self.end_line();
        self.what_happened(violation);
        if violation.message.is_none() {
            self.values(violation);
        }
        if let Some(lost) = violation.lost {
            self.lost(lost, violation.count);
        } else if violation.count > 1 {
            let noun = if violation.kind == ViolationKind::Pending { "instances" } else { "violations" };
            self.label("count").put(Tone::Strong, violation.count.to_string());
            self.plain(format!(" {noun} with these stacks, of which this is one")).end_line();
        }
    }

    /// Adds the line with the totals for the unreachable `objects` of one violation.
    fn lost(&mut self, lost: Lost, objects: u64) {
        let bytes = if lost.bytes > 0 { format!("{} in ", count(lost.bytes, "byte")) } else { String::new() };
        self.label("lost").put(Tone::Strong, bytes + &count(objects, "object"));
        if objects > 1 {
            self.plain(" with these stacks");
        }
        match lost.indirect {
            0 => {}
            _ if objects == 1 => _ = self.plain("; another lost object points to it"),
            indirect if indirect == objects => _ = self.plain("; other lost objects point to all of them"),
            indirect => _ = self.plain(format!("; other lost objects point to {indirect} of them")),
        }
        self.end_line();
    }

    /// Adds the lines that come after the stacks. A message has already said what is wrong, so the property's own
    /// workings then matter less than where it happened.
    fn closing(&mut self, violation: &Violation) {
        if violation.message.is_some() && violation.go.is_none() {
            self.values(violation);
        }
    }

    /// Adds the expression that decided, the variables, and the event's arguments that no other line shows.
    fn values(&mut self, violation: &Violation) {
        let mut shown = Vec::from_iter(&violation.binding);
        if let Some(cause) = &violation.cause {
            self.cause(cause);
            shown.extend(&cause.values);
        }
        if let Some(step) = only_move(violation) {
            let arguments = list(step.arguments.iter().filter(|argument| !shown.contains(argument)), " = ");
            if !arguments.is_empty() {
                self.label("arguments").plain(arguments).end_line();
            }
        }
        if !violation.variables.is_empty() {
            self.label("variables").plain(list(&violation.variables, " = ")).end_line();
        }
    }

    pub fn crash(&mut self, signal_name: &str, thread: i32, backtrace: &[StackFrame], latest: &[(String, Vec<Move>)]) {
        self.prefix().plain("the program crashed with ").put(Tone::Bad, signal_name);
        self.plain(format!(" in thread {thread}")).end_line();
        let backtrace = without_start_up(backtrace);
        self.backtrace("backtrace", backtrace);
        for (property, moves) in latest {
            self.history(Some(&format!("latest events of {property}")), &history_rows(moves, backtrace), &[]);
        }
        let moves = latest.iter().flat_map(|(_, moves)| moves);
        self.build_ids(backtrace.iter().chain(moves.flat_map(|step| without_start_up(&step.stack))));
    }

    fn what_happened(&mut self, violation: &Violation) {
        let last = violation.history.last();
        let event = violation.cause.as_ref().map(|cause| &cause.event).or(last.map(|step| &step.event));
        let event = event.map_or("an event", String::as_str);
        self.plain("  ").plain(match violation.kind {
            ViolationKind::Pending if violation.lost.is_some() => "nothing can reach it any more, in state ".to_owned(),
            ViolationKind::Pending => "the process exited in non-accepting state ".to_owned(),
            ViolationKind::Undefined => format!("{event} met an undefined expression in state "),
            ViolationKind::Invariant => format!("{event} broke "),
            _ if violation.cycle_length.is_some() => format!("{event} closed a "),
            _ => format!("{event} led to state "),
        });
        self.put(Tone::Strong, &violation.state);
        let culprit = violation.culprit();
        if !culprit.is_empty() {
            self.put(Tone::Faint, format!(" ({})", culprit.join(", ")));
        }
        self.end_line();
    }

    fn cause(&mut self, cause: &Cause) {
        let (label, outcome) = match &cause.outcome {
            Outcome::Held => ("guard", "is true".to_owned()),
            Outcome::Failed => ("guard", "is false".to_owned()),
            Outcome::Undefined(reason) => ("expression", format!("is undefined: {reason}")),
        };
        let expression: Vec<&str> = cause.expression.lines().map(str::trim).collect();
        self.label(label).put(Tone::Strong, expression.join(" ")).plain("  ").put(Tone::Bad, outcome);
        self.put(Tone::Faint, format!("  ({})", cause.location)).end_line();
        if !cause.values.is_empty() {
            self.label("with").plain(list(&cause.values, " = ")).end_line();
        }
    }
}
