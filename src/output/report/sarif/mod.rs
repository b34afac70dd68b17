//! The report as a SARIF 2.1.0 log, with a rule for each property and a result for each listed violation.
//!
//! `results` describes a violation, with `locations` for its places in the source and `fingerprints` for its identity
//! across runs. All text that a viewer shows goes through `message`.

mod fingerprints;
mod locations;
mod message;
mod results;

use anyhow::Result;
use serde_json::{Value as Json, json};

use self::fingerprints::Fingerprints;
use self::locations::Locations;
use self::message::message;
use crate::base::report::{Report, Summary, Verdict};
use crate::base::text::count;
use crate::lang::ir::Property;
use crate::lang::stock;

const SCHEMA: &str = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";

/// `report` as SARIF text. `subject` names the program or the trace. `properties` are those that were checked,
/// which leaves out the built-in check of a Go program.
pub fn sarif(report: &Report, subject: &str, properties: &[Property]) -> Result<String> {
    let definition = |name: &str| properties.iter().find(|property| property.name == name);
    let locations = Locations::in_working_directory();
    let mut fingerprints = Fingerprints::default();
    let mut results = Vec::new();
    for violation in &report.violations {
        let frame = results::guilty_frame(violation, properties);
        let location = match frame {
            Some(frame) => Some(locations.of_frame(frame)),
            None => results::input_location(violation, definition(&violation.property), subject, &locations),
        };
        let mut result = results::result(violation, location, &locations);
        result["ruleIndex"] = json!(report.properties.iter().position(|it| it.name == violation.property));
        result["partialFingerprints"] = json!({"violation/v1": fingerprints.next(violation, frame)});
        results.push(result);
    }
    let unused_suppressions = report.unused_suppressions.iter().map(|unused| {
        let text = format!("{}: the suppression {} matched nothing.", unused.location, unused.text);
        json!({"level": "note", "message": message(&text)})
    });
    let mut log = json!({
        "$schema": SCHEMA,
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {
                "name": "monitor",
                "semanticVersion": env!("CARGO_PKG_VERSION"),
                "rules": report.properties.iter().map(|it| rule(it, definition(&it.name))).collect::<Json>(),
            }},
            "invocations": [{
                "executionSuccessful": !report.has(Verdict::Unchecked),
                "toolExecutionNotifications": report.properties.iter().flat_map(notifications).collect::<Json>(),
                "toolConfigurationNotifications": unused_suppressions.collect::<Json>(),
            }],
            "originalUriBaseIds": locations.bases(),
            "results": results,
            "properties": {"subject": subject},
        }],
    });
    remove_nulls(&mut log);
    Ok(serde_json::to_string_pretty(&log)? + "\n")
}

/// The rule for the property that `summary` describes. It also records the verdict, for which SARIF has no member.
fn rule(summary: &Summary, definition: Option<&Property>) -> Json {
    let source = definition.map(|property| &property.source);
    let stock = stock::all().find(|stock| source.is_some_and(|source| source.own_text() == stock.text));
    let description = match (stock, source) {
        (Some(stock), _) => stock.summary.to_owned(),
        (None, Some(source)) => format!("The property {} of {}.", summary.name, source.name),
        (None, None) => "Goroutines follow their choreography, and none is blocked for ever.".to_owned(),
    };
    json!({
        "id": summary.name,
        "shortDescription": message(&description),
        "defaultConfiguration": {"level": "error"},
        "properties": {
            "verdict": summary.verdict.to_string(),
            "events": summary.events,
            "suppressed": summary.suppressed,
        },
    })
}

/// The notifications that say why the results of a property may be incomplete. Without them, a property that could not
/// be checked would look like one that held.
fn notifications(summary: &Summary) -> Vec<Json> {
    let Summary { name, verdict, .. } = summary;
    let notification =
        |level: &str, text: String| json!({"level": level, "message": message(&text), "associatedRule": {"id": name}});
    let mut notifications = Vec::new();
    let level = match verdict {
        Verdict::Unchecked => Some("error"),
        Verdict::Inconclusive => Some("warning"),
        Verdict::Satisfied | Verdict::Violated => (!summary.reasons.is_empty()).then_some("note"),
    };
    if let Some(level) = level {
        let text = format!("The property {name} is {verdict}.\n{}", summary.reasons.join("\n"));
        notifications.push(notification(level, text));
    }
    if summary.unlisted_violations > 0 {
        let violations = count(summary.unlisted_violations, "more violation");
        notifications.push(notification("warning", format!("The results leave out {violations} of {name}.")));
    }
    if !summary.unseen.is_empty() {
        let text = format!("These events of {name} never happened: {}.", summary.unseen.join(", "));
        notifications.push(notification("note", text));
    }
    notifications
}

/// Removes the members that are `null`, at any depth. SARIF leaves out what is unknown, and has no use for `null`.
fn remove_nulls(value: &mut Json) {
    match value {
        Json::Object(members) => {
            members.retain(|_, member| !member.is_null());
            for member in members.values_mut() {
                remove_nulls(member);
            }
        }
        Json::Array(elements) => {
            for element in elements {
                remove_nulls(element);
            }
        }
        _ => {}
    }
}
