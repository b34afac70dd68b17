//! Reading traces.

use propmon::internals::check::trace::{self, Ending, Request, Scalar};
use proptest::prelude::*;
use std::io::Read;

const EVENTS: [&str; 2] = ["open", "close"];

fn wanted(name: &str) -> Option<usize> {
    EVENTS.iter().position(|&event| event == name)
}

/// Reads a trace, and returns the wanted events as `INDEX NAME VALUE...` and how the trace ended, or else the error.
fn read(input: impl Read) -> Result<(Vec<String>, Ending), String> {
    let mut seen = Vec::new();
    let ending = trace::read(input, &Request { name: "t", ..Request::default() }, wanted, |record| {
        let values = (0..)
            .map_while(|position| record.positional_argument(position).map(|argument| argument.scalar()))
            .map(|value| match value {
                Scalar::Text(text) => format!(" '{}'", String::from_utf8_lossy(text)),
                other => format!(" {other:?}"),
            });
        seen.push(format!("{} {}{}", record.index, EVENTS[record.event], values.collect::<String>()));
        Ok(())
    });
    ending.map(|ending| (seen, ending)).map_err(|error| format!("{error:#}"))
}

/// A reader that gives one byte at a time, as a slow pipe may.
struct Trickle<'a>(&'a [u8]);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        self.0.read(&mut buffer[..1])
    }
}

#[test]
fn every_dialect_gives_the_clean_result() {
    let clean = (
        vec!["1 open Integer(1) 'r'".to_owned(), "3 close Integer(1)".to_owned()],
        Ending { events: 3, ..Ending::default() },
    );
    for text in [
        "open,1,r\nother\nclose,1\n",
        "\u{feff}open,1,r\r\n\r\nother,2\r\n  \r\nclose,1",
        " open , 1 , r \nother\nclose, 1\n",
        "\"open\",\"1\", \"r\" \n\"other,x\"\nclose,1\n",
        "open;1;r\nother;1,5\nclose;1\n",
        "open\t1\tr\nother\nclose\t1\n",
        "Event,file,mode\nopen,1,r\nother\nclose,1\n",
        "{\"event\":\"open\",\"args\":{\"f\":1,\"m\":\"\\u0072\"}}\r\n{\"event\":\"other\"}\n\n{\"args\":[1],\"event\":\"close\"}",
    ] {
        assert_eq!(read(text.as_bytes()).as_ref(), Ok(&clean), "{text}");
        assert_eq!(read(Trickle(text.as_bytes())).as_ref(), Ok(&clean), "{text}");
    }
}

#[test]
fn values_have_the_type_that_they_look_like() {
    for (written, meant) in [
        ("-9223372036854775808", "Integer(-9223372036854775808)"),
        ("18446744073709551615", "Integer(18446744073709551615)"),
        ("18446744073709551616", "'18446744073709551616'"),
        ("0x10", "Address(16)"),
        ("-1.5e1", "Float(-15.0)"),
        ("true", "Integer(1)"),
        ("nan", "'nan'"),
        ("", "''"),
        (r#""a ""b"", c""#, r#"'a "b", c'"#),
    ] {
        assert_eq!(read(format!("open,{written}").as_bytes()).unwrap().0, [format!("1 open {meant}")]);
    }
}

#[test]
fn json_has_names_returns_threads_and_an_exit() {
    let text = br#"{"event": "open", "after": true, "thread": 7, "args": {"f": "0x10", "mode": "12", "n": 1.50}}
        {"exit": 3}"#;
    let ending = trace::read(&text[..], &Request { name: "t", ..Request::default() }, wanted, |record| {
        assert!(record.after == Some(true) && record.has_names());
        assert_eq!(record.thread, Some(7));
        let named = |name: &str| record.named_argument(name).map(|argument| argument.scalar());
        assert_eq!(named("f"), Some(Scalar::Address(16)));
        assert_eq!(named("mode"), Some(Scalar::Text(b"12")));
        assert_eq!(record.named_argument("n").unwrap().text, b"1.50");
        assert_eq!(named("absent"), None);
        Ok(())
    });
    assert_eq!(ending.unwrap(), Ending { events: 1, exit: Some(3), ..Ending::default() });
}

#[test]
fn bad_traces_name_the_line_and_the_cause() {
    for (text, line, cause) in [
        ("{\"event\":\"open\"}\n\n{\"event\":\"clo", 3, "truncated"),
        ("{\"event\":\"open\",\"args\":3}", 1, "an object or an array"),
        ("{\"event\":\"open\"} x", 1, "column 18"),
        ("{\"name\":\"open\"}", 1, "neither"),
        ("{\"exit\":0}\n{\"event\":\"open\"}", 2, "after the line that records the exit"),
        ("[{\"event\":\"open\"}]", 1, "JSON array"),
        ("open,1\n{\"event\":\"open\"}", 2, "is JSON"),
        ("open,\"1\nclose,1", 1, "not closed"),
        ("open 1", 1, "separator"),
        ("open(1,2)", 1, "separator"),
        ("open,1\nclose;1", 2, "separator"),
        ("open,1\rclose,1\r", 1, "CR alone"),
        ("time,event\n1", 2, "no event's name"),
        ("o\0p\0e\0n\0", 1, "not UTF-8"),
    ] {
        let error = read(text.as_bytes()).unwrap_err();
        assert!(error.starts_with(&format!("t:{line}: ")) && error.contains(cause), "{text}: {error}");
    }
    assert!(read(std::io::repeat(b'a')).unwrap_err().contains("16 MiB"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn quoted_fields_come_back_as_they_were(values in prop::collection::vec("[a-c,;\" \t]{0,6}", 1..5)) {
        let row: String = values.iter().map(|value| format!(",\"{}\"", value.replace('"', "\"\""))).collect();
        let meant: String = values.iter().map(|value| format!(" '{value}'")).collect();
        prop_assert_eq!(read(format!("open{row}\n").as_bytes()).unwrap().0, [format!("1 open{meant}")]);
    }
}
