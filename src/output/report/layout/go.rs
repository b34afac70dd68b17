//! The text of a violation in a Go program.

use crate::base::report::{Channel, GoFinding, Goroutine, Violation, ViolationKind};
use crate::output::report::page::{Page, Tone};
use crate::output::report::stack::place;

/// When a goroutine performs an operation that it should not, the report lists those that were allowed instead. This is
/// the most that it lists on the terminal.
const MOST_EXPECTED: usize = 8;

impl Page {
    pub(super) fn go_violation(&mut self, violation: &Violation, finding: &GoFinding) {
        self.prefix().put(Tone::Bad, violation.kind.to_string()).plain(": ").goroutine(&finding.goroutine);
        match (violation.kind, finding.count) {
            (ViolationKind::BlockedForever, 1) => self.plain(" waits to "),
            (ViolationKind::BlockedForever, count) => self.plain(format!(" and {} more wait to ", count - 1)),
            _ => self.plain(" tried to "),
        };
        self.put(Tone::Strong, &finding.action).end_line();
        if !finding.others.is_empty() {
            let numbers: Vec<_> = finding.others.iter().map(u64::to_string).collect();
            let rest = if finding.count > 1 + numbers.len() as u64 { ", ..." } else { "" };
            self.label("others").plain(numbers.join(", ")).plain(rest).end_line();
        }
        if let Some(frame) = &finding.goroutine.spawned_at {
            self.label("spawned").plain(place(frame)).end_line();
        }
        for channel in &finding.channels {
            self.channel(channel);
        }
        if violation.kind == ViolationKind::Deviation {
            let (shown, rest) = finding.expected.split_at(finding.expected.len().min(MOST_EXPECTED));
            let rest = if rest.is_empty() { String::new() } else { format!(", or {} more", rest.len()) };
            self.label("expected").plain(shown.join(", or ")).plain(rest).end_line();
        }
        for holder in &finding.waits_for {
            self.label("waits for").goroutine(&holder.goroutine).plain(format!(", which waits to {} ", holder.action));
            self.plain(holder.at.as_ref().map(place).unwrap_or_default()).end_line();
        }
        if violation.kind == ViolationKind::BlockedForever && finding.waits_for.is_empty() {
            self.label("because").plain("nothing that can still run is able to wake it").end_line();
        }
    }

    fn goroutine(&mut self, goroutine: &Goroutine) -> &mut Self {
        self.plain(format!("goroutine {} (", goroutine.id)).put(Tone::Strong, &goroutine.role).plain(")")
    }

    fn channel(&mut self, channel: &Channel) {
        self.label("channel").plain(format!("chan {}", channel.element.as_deref().unwrap_or("?")));
        if channel.capacity > 0 {
            self.plain(format!(" of {}", channel.capacity));
        }
        for (verb, frame) in [("made", &channel.made_at), ("closed", &channel.closed_at)] {
            self.plain(frame.as_ref().map(|frame| format!(", {verb} {}", place(frame))).unwrap_or_default());
        }
        self.put(Tone::Faint, format!("  ({:#x})", channel.address)).end_line();
    }
}
