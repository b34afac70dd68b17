//! The report as JSON.

mod read;

pub use self::read::read_json;
use crate::base::report::{
    Cause, Channel, GoFinding, Goroutine, Holder, Move, Outcome, Report, StackFrame, Summary, UnusedSuppression,
    Violation,
};
use crate::base::value::Value;
use serde::{Serialize, Serializer};
use serde_json::{Value as Json, json};

/// The version of the JSON report's format. It is written into each report.
const VERSION: u32 = 1;

impl Report {
    /// The report as JSON text, as it is written to the file of `--report`.
    pub fn to_json(&self) -> String {
        let unused = &self.unused_suppressions;
        let report = without_nulls(json!({
            "version": VERSION,
            "properties": self.properties.iter().map(summary).collect::<Json>(),
            "violations": self.violations.iter().map(violation).collect::<Json>(),
            "unused_suppressions": (!unused.is_empty()).then(|| unused.iter().map(suppression).collect::<Json>()),
            "stats": self.cost.as_ref().map(|cost| cost.to_json(&self.properties)),
        }));
        format!("{report:#}\n")
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Integer(integer) => match serde_json::Number::from_i128(*integer) {
                Some(number) => number.serialize(serializer),
                None => serializer.collect_str(self),
            },
            Self::Float(float) if float.is_finite() => serializer.serialize_f64(*float),
            Self::Address(_) | Self::Float(_) => serializer.collect_str(self),
            Self::Text(text) => serializer.serialize_str(text),
            Self::Unknown => serializer.serialize_none(),
        }
    }
}

fn summary(summary: &Summary) -> Json {
    without_nulls(json!({
        "name": summary.name,
        "verdict": summary.verdict.to_string(),
        "events": summary.events,
        "reasons": (!summary.reasons.is_empty()).then_some(&summary.reasons),
        "unlisted_violations": (summary.unlisted_violations > 0).then_some(summary.unlisted_violations),
        "suppressed": summary.suppressed,
        "unseen": summary.unseen,
    }))
}

fn suppression(suppression: &UnusedSuppression) -> Json {
    json!({"location": suppression.location, "text": suppression.text})
}

fn violation(violation: &Violation) -> Json {
    let is_live = violation.event_index.is_none() && (violation.process.is_some() || !violation.backtrace.is_empty());
    without_nulls(json!({
        "property": violation.property,
        "kind": violation.kind.to_string(),
        "state": violation.state,
        "message": violation.message,
        "count": violation.count,
        "bytes": violation.lost.map(|lost| lost.bytes),
        "indirect": violation.lost.map(|lost| lost.indirect),
        "binding": values(&violation.binding),
        "variables": values(&violation.variables),
        "cause": violation.cause.as_ref().map(cause),
        "goroutine": violation.go.as_deref().map(go_finding),
        "process": violation.process,
        "executable": violation.executable,
        "thread": violation.thread,
        "thread_name": violation.thread_name,
        "event_index": violation.event_index,
        "history": violation.history.iter().map(step).collect::<Json>(),
        "history_truncated": violation.history_truncated,
        "cycle_length": violation.cycle_length,
        "stack_depth": violation.stack_depth,
        "backtrace": is_live.then(|| violation.backtrace.iter().map(frame).collect::<Json>()),
        "suppression": violation.suppression,
    }))
}

fn go_finding(finding: &GoFinding) -> Json {
    let channel = |channel: &Channel| {
        without_nulls(json!({
            "address": Value::Address(channel.address),
            "type": channel.element,
            "capacity": channel.capacity,
            "made_at": channel.made_at.as_ref().map(frame),
            "closed_at": channel.closed_at.as_ref().map(frame),
        }))
    };
    let holder = |holder: &Holder| {
        goroutine(&holder.goroutine, json!({"action": holder.action, "at": holder.at.as_ref().map(frame)}))
    };
    let details = json!({
        "action": finding.action,
        "count": finding.count,
        "others": finding.others,
        "channels": finding.channels.iter().map(channel).collect::<Json>(),
        "expected": finding.expected,
        "waits_for": finding.waits_for.iter().map(holder).collect::<Json>(),
    });
    goroutine(&finding.goroutine, details)
}

fn goroutine(goroutine: &Goroutine, mut details: Json) -> Json {
    details["id"] = json!(goroutine.id);
    details["role"] = json!(goroutine.role);
    details["spawned_at"] = json!(goroutine.spawned_at.as_ref().map(frame));
    without_nulls(details)
}

fn cause(cause: &Cause) -> Json {
    let (outcome, reason) = match &cause.outcome {
        Outcome::Held => ("held", None),
        Outcome::Failed => ("failed", None),
        Outcome::Undefined(reason) => ("undefined", Some(reason)),
    };
    without_nulls(json!({
        "event": cause.event,
        "expression": cause.expression,
        "location": cause.location,
        "outcome": outcome,
        "reason": reason,
        "values": values(&cause.values),
    }))
}

fn step(step: &Move) -> Json {
    without_nulls(json!({
        "event": step.event,
        "args": values(&step.arguments),
        "from": step.from,
        "to": step.to,
        "caller": step.stack.first().map(frame),
        "stack": step.stack.iter().map(frame).collect::<Json>(),
        "former": step.is_former,
        "hold": step.is_hold.then_some(true),
        "follows_gap": step.follows_gap,
        "event_index": step.event_index,
    }))
}

/// One stack frame of a backtrace as JSON. Unlike the report's other objects it keeps the members that are `null`, so
/// that a script can rely on every key.
fn frame(frame: &StackFrame) -> Json {
    json!({
        "function": frame.function,
        "file": frame.file,
        "line": frame.line,
        "column": frame.column,
        "signal": frame.is_signal,
        "address": Value::Address(frame.address),
        "module": frame.module,
        "offset": frame.offset.map(Value::Address),
        "build_id": frame.build_id,
    })
}

fn values(values: &[(String, Value)]) -> Json {
    values.iter().map(|(name, value)| (name.clone(), json!(value))).collect()
}

fn without_nulls(mut object: Json) -> Json {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}
