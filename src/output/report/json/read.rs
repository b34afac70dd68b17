//! Reads a JSON report back, for the library's users who run `monitor` as a child process.
//!
//! Two things do not come back: the figures of `--stats`, and the type of a value that JSON holds as a string.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value as Json;

use super::VERSION;
use crate::base::report::{
    Cause, Channel, GoFinding, Goroutine, Holder, Lost, Move, Outcome, Report, StackFrame, Summary, UnusedSuppression,
    Verdict, Violation, ViolationKind,
};
use crate::base::value::Value;

/// The inverse of [`Report::to_json`].
pub fn read_json(text: &str) -> Result<Report> {
    let json: Json = serde_json::from_str(text)?;
    let version: u32 = field(&json, "version")?;
    ensure!(version == VERSION, "it has version {version}, and this library reads version {VERSION}");
    Ok(Report {
        properties: list(&json, "properties", summary)?,
        violations: list(&json, "violations", violation)?,
        cost: None,
        unused_suppressions: list(&json, "unused_suppressions", suppression)?,
    })
}

/// The member `name` of `object`. One that is absent reads as `null`.
fn field<'a, T: Deserialize<'a>>(object: &'a Json, name: &str) -> Result<T> {
    T::deserialize(&object[name]).with_context(|| format!("bad `{name}`"))
}

/// The member `name` of `object`, or the type's default if it is absent, as it is in the reports of earlier releases.
fn field_or_default<'a, T: Deserialize<'a> + Default>(object: &'a Json, name: &str) -> Result<T> {
    Ok(field::<Option<T>>(object, name)?.unwrap_or_default())
}

fn optional<T>(object: &Json, name: &str, read: fn(&Json) -> Result<T>) -> Result<Option<T>> {
    if object[name].is_null() { Ok(None) } else { read(&object[name]).map(Some) }
}

/// The elements of the array `name`. One that is absent is empty.
fn list<T>(object: &Json, name: &str, read: fn(&Json) -> Result<T>) -> Result<Vec<T>> {
    object[name].as_array().into_iter().flatten().map(read).collect()
}

fn parse_address(text: &str) -> Option<u64> {
    let address = u64::from_str_radix(text.strip_prefix("0x")?, 16).ok()?;
    (format!("{address:#x}") == text).then_some(address)
}

fn address(object: &Json) -> Result<u64> {
    parse_address(field(object, "address")?).context("bad `address`")
}

fn value(json: &Json) -> Value {
    match json {
        Json::Number(number) => match number.as_i128() {
            Some(integer) => Value::Integer(integer),
            None => number.as_f64().map_or(Value::Unknown, Value::Float),
        },
        Json::String(text) => parse_address(text).map_or_else(|| Value::Text(text.clone()), Value::Address),
        _ => Value::Unknown,
    }
}

fn values(object: &Json, name: &str) -> Vec<(String, Value)> {
    object[name].as_object().into_iter().flatten().map(|(name, json)| (name.clone(), value(json))).collect()
}

fn summary(json: &Json) -> Result<Summary> {
    let verdict: &str = field(json, "verdict")?;
    Ok(Summary {
        name: field(json, "name")?,
        verdict: Verdict::ALL.into_iter().find(|known| known.to_string() == verdict).context("bad `verdict`")?,
        events: field(json, "events")?,
        reasons: field_or_default(json, "reasons")?,
        unlisted_violations: field_or_default(json, "unlisted_violations")?,
        suppressed: field_or_default(json, "suppressed")?,
        unseen: field_or_default(json, "unseen")?,
    })
}

fn suppression(json: &Json) -> Result<UnusedSuppression> {
    Ok(UnusedSuppression { location: field(json, "location")?, text: field(json, "text")? })
}

fn violation(json: &Json) -> Result<Violation> {
    let kind: &str = field(json, "kind")?;
    Ok(Violation {
        property: field(json, "property")?,
        kind: ViolationKind::ALL.into_iter().find(|known| known.to_string() == kind).context("bad `kind`")?,
        state: field(json, "state")?,
        message: field(json, "message")?,
        count: field::<Option<_>>(json, "count")?.unwrap_or(1),
        lost: Option::zip(field(json, "bytes")?, field(json, "indirect")?)
            .map(|(bytes, indirect)| Lost { bytes, indirect }),
        binding: values(json, "binding"),
        variables: values(json, "variables"),
        cause: optional(json, "cause", cause)?,
        history: list(json, "history", history_entry)?,
        history_truncated: field(json, "history_truncated")?,
        cycle_length: field(json, "cycle_length")?,
        process: field(json, "process")?,
        executable: field(json, "executable")?,
        thread: field(json, "thread")?,
        thread_name: field(json, "thread_name")?,
        stack_depth: field(json, "stack_depth")?,
        suppression: field(json, "suppression")?,
        event_index: field(json, "event_index")?,
        backtrace: list(json, "backtrace", frame)?,
        go: optional(json, "goroutine", go_finding)?.map(Box::new),
    })
}

fn cause(json: &Json) -> Result<Cause> {
    let outcome = match field(json, "outcome")? {
        "held" => Outcome::Held,
        "failed" => Outcome::Failed,
        _ => Outcome::Undefined(field(json, "reason")?),
    };
    Ok(Cause {
        event: field(json, "event")?,
        expression: field(json, "expression")?,
        location: field(json, "location")?,
        outcome,
        values: values(json, "values"),
    })
}

fn history_entry(json: &Json) -> Result<Move> {
    // Earlier releases wrote only `caller`, which is the first frame of `stack`.
    let stack = if json["stack"].is_null() {
        Vec::from_iter(optional(json, "caller", frame)?)
    } else {
        list(json, "stack", frame)?
    };
    Ok(Move {
        is_violation: false,
        is_pinned: false,
        event: field(json, "event")?,
        arguments: values(json, "args"),
        from: field(json, "from")?,
        to: field(json, "to")?,
        stack,
        is_former: field_or_default(json, "former")?,
        is_hold: field_or_default(json, "hold")?,
        follows_gap: field_or_default(json, "follows_gap")?,
        event_index: field(json, "event_index")?,
    })
}

fn frame(json: &Json) -> Result<StackFrame> {
    let module: Option<String> = field(json, "module")?;
    // The JSON report does not say when the frame's executable or library was built, so that file's modification time
    // is taken. A source file that is newer has been edited since, and must not be quoted.
    let built = module.as_ref().and_then(|path| std::fs::metadata(path).ok()?.modified().ok());
    let offset: Option<&str> = field(json, "offset")?;
    Ok(StackFrame {
        column: field(json, "column")?,
        is_signal: field_or_default(json, "signal")?,
        address: address(json)?,
        function: field(json, "function")?,
        file: field(json, "file")?,
        line: field(json, "line")?,
        module,
        offset: offset.map(|text| parse_address(text).context("bad `offset`")).transpose()?,
        build_id: field(json, "build_id")?,
        built,
    })
}

fn go_finding(json: &Json) -> Result<GoFinding> {
    Ok(GoFinding {
        goroutine: goroutine(json)?,
        count: field(json, "count")?,
        others: field(json, "others")?,
        action: field(json, "action")?,
        channels: list(json, "channels", channel)?,
        expected: field(json, "expected")?,
        waits_for: list(json, "waits_for", holder)?,
    })
}

fn goroutine(json: &Json) -> Result<Goroutine> {
    Ok(Goroutine {
        id: field(json, "id")?,
        role: field(json, "role")?,
        spawned_at: optional(json, "spawned_at", frame)?,
    })
}

fn channel(json: &Json) -> Result<Channel> {
    Ok(Channel {
        address: address(json)?,
        element: field(json, "type")?,
        capacity: field(json, "capacity")?,
        made_at: optional(json, "made_at", frame)?,
        closed_at: optional(json, "closed_at", frame)?,
    })
}

fn holder(json: &Json) -> Result<Holder> {
    Ok(Holder { goroutine: goroutine(json)?, action: field(json, "action")?, at: optional(json, "at", frame)? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_with_every_part_comes_back_as_it_was() {
        let values = vec![
            ("integer".to_owned(), Value::Integer(u64::MAX.into())),
            ("address".to_owned(), Value::Address(16)),
            ("float".to_owned(), Value::Float(2.0)),
            ("text".to_owned(), Value::Text("0x010".into())),
            ("unknown".to_owned(), Value::Unknown),
        ];
        let frame = StackFrame {
            address: 8,
            function: Some("f".into()),
            line: Some(3),
            column: Some(9),
            is_signal: true,
            offset: Some(4),
            build_id: Some("ab12".into()),
            ..StackFrame::default()
        };
        let at = Some(frame.clone());
        let goroutine = Goroutine { id: 5, role: "worker".into(), spawned_at: at.clone() };
        let channel =
            Channel { address: 32, element: Some("int".into()), capacity: 2, made_at: at.clone(), closed_at: None };
        let violation = |kind| Violation {
            binding: values.clone(),
            variables: values.clone(),
            cause: Some(Cause {
                event: "f".into(),
                expression: "1 / n".into(),
                location: "p.prop:1".into(),
                outcome: Outcome::Undefined("division by zero".into()),
                values: values.clone(),
            }),
            history: vec![Move {
                arguments: values.clone(),
                stack: vec![frame.clone(); 2],
                is_former: true,
                follows_gap: true,
                ..Move::default()
            }],
            message: Some("double free".into()),
            count: 3,
            lost: Some(Lost { bytes: 96, indirect: 2 }),
            stack_depth: Some(8),
            executable: Some("/bin/p".into()),
            thread_name: Some("worker".into()),
            suppression: Some("p:f".into()),
            process: Some(1),
            thread: Some(2),
            backtrace: vec![frame.clone()],
            go: Some(Box::new(GoFinding {
                goroutine: goroutine.clone(),
                count: 2,
                others: vec![6],
                action: "send".into(),
                channels: vec![channel.clone()],
                expected: vec!["receive".into()],
                waits_for: vec![Holder { goroutine: goroutine.clone(), action: "lock".into(), at: at.clone() }],
            })),
            ..Violation::new("p".into(), kind, "s".into())
        };
        let summary = |verdict| Summary {
            name: "p".into(),
            verdict,
            events: 9,
            reasons: vec!["why".into()],
            unlisted_violations: 4,
            suppressed: 5,
            unseen: vec!["after f".into()],
        };
        let report = Report {
            properties: Verdict::ALL.map(summary).into(),
            violations: ViolationKind::ALL.map(violation).into(),
            unused_suppressions: vec![UnusedSuppression { location: "known.supp:3".into(), text: "p:g".into() }],
            cost: None,
        };
        assert_eq!(format!("{:?}", read_json(&report.to_json()).unwrap()), format!("{report:?}"));
    }

    #[test]
    fn anything_else_is_an_error() {
        for text in ["", "[]", r#"{"version": 2}"#, r#"{"version": 1, "properties": [3]}"#] {
            assert!(read_json(text).is_err(), "{text}");
        }
    }
}
