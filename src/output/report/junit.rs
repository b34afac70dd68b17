//! The report as JUnit XML: one test suite for the run, with a test case for each property.
//!
//! Only a satisfied property is a test that has passed. A violated one has a `failure`, an unchecked one an `error`,
//! and an inconclusive one is `skipped`. A failure or an error thus appears exactly when a property makes `monitor`
//! itself fail.

use std::io;

use anyhow::Result;
use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use crate::base::report::{Report, Summary, Verdict, Violation};
use crate::base::text::printable;

type Xml = Writer<Vec<u8>>;

/// `report` as a JUnit XML document. `subject` names the program or the trace.
pub fn junit(report: &Report, subject: &str) -> Result<String> {
    let subject = line(subject);
    let number_of = |verdict| report.properties.iter().filter(|it| it.verdict == verdict).count().to_string();
    let totals = [
        ("tests", report.properties.len().to_string()),
        ("failures", number_of(Verdict::Violated)),
        ("errors", number_of(Verdict::Unchecked)),
    ];
    let totals = totals.each_ref().map(|(name, number)| (*name, number.as_str()));
    let skipped = number_of(Verdict::Inconclusive);

    let mut xml = Writer::new_with_indent(Vec::new(), ' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    let root = xml.create_element("testsuites").with_attribute(("name", "monitor")).with_attributes(totals);
    root.write_inner_content(|xml| {
        let suite = xml.create_element("testsuite").with_attribute(("name", subject.as_str()));
        suite.with_attributes(totals).with_attribute(("skipped", skipped.as_str())).write_inner_content(|xml| {
            for summary in &report.properties {
                test_case(xml, &subject, summary, &report.violations)?;
            }
            Ok(())
        })?;
        Ok(())
    })?;
    Ok(String::from_utf8(xml.into_inner())? + "\n")
}

/// Writes the test case of the property that `summary` describes. Its class is the `subject`, by which a CI server
/// tells apart the same property in several programs. `violations` are those of all properties.
fn test_case(xml: &mut Xml, subject: &str, summary: &Summary, violations: &[Violation]) -> io::Result<()> {
    let violations = violations.iter().filter(|violation| violation.property == summary.name).cloned().collect();
    let own = Report { properties: vec![summary.clone()], violations, ..Report::default() };
    let summary_text = own.render_summary();
    let name = line(&summary.name);
    let case = xml.create_element("testcase").with_attributes([("name", name.as_str()), ("classname", subject)]);
    case.write_inner_content(|xml| {
        let verdict = summary.verdict.to_string();
        let reasons = format!("{verdict}: {}", summary.reasons.join("; "));
        match summary.verdict {
            Verdict::Satisfied => {}
            Verdict::Inconclusive => {
                xml.create_element("skipped").with_attribute(("message", line(&reasons).as_str())).write_empty()?;
            }
            Verdict::Unchecked => problem(xml, "error", &verdict, &reasons, &summary_text)?,
            // Many readers show only the first `failure` of a test case, so one holds all the violations.
            Verdict::Violated => {
                let texts = Vec::from_iter(own.violations.iter().map(|violation| violation.render(false)));
                let body = texts.concat() + &summary_text;
                problem(xml, "failure", &verdict, &failure_message(&body, texts.len()), &body)?;
            }
        }
        xml.create_element("system-out").write_text_content(BytesText::new(&lines(&summary_text)))?;
        Ok(())
    })?;
    Ok(())
}

/// The one line by which a reader lists a failure. It is the first line of the failure's `body`, which describes
/// `listed` violations.
fn failure_message(body: &str, listed: usize) -> String {
    let first = body.lines().next().unwrap_or_default().trim_start_matches("monitor: ");
    if listed > 1 { format!("{first} (and {} more)", listed - 1) } else { first.to_owned() }
}

/// Writes the `element`, which is `failure` or `error`.
fn problem(xml: &mut Xml, element: &str, verdict: &str, message: &str, body: &str) -> io::Result<()> {
    xml.create_element(element)
        .with_attributes([("type", verdict), ("message", line(message).as_str())])
        .write_text_content(BytesText::new(&lines(body)))?;
    Ok(())
}

/// `text` with backslash escapes for the characters that XML 1.0 forbids even as references. Those are the control
/// characters, and two that Unicode reserves. The XML writer escapes markup itself.
fn line(text: &str) -> String {
    printable(text).replace('\u{fffe}', r"\u{fffe}").replace('\u{ffff}', r"\u{ffff}")
}

/// `text` with each of its lines escaped as [`line()`] does it.
fn lines(text: &str) -> String {
    text.lines().map(|text| line(text) + "\n").collect()
}
