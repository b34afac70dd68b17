//! A recorded value, and its JSON. Every value comes back exactly as it was.

use std::io::Write;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::base::value::{Datum, Failure};
use crate::check::trace::json::Text;
use crate::check::trace::{Argument, Scalar};
use crate::engine::bound::MAX_TEXT;

/// The tagged JSON form of recorded values that plain JSON cannot hold: a NaN or an infinity, a string that is not
/// UTF-8, a string such as `"0x10"` that a replay would take for an address, and an undefined value.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Special {
    Bits(u64),
    Bytes(Vec<u8>),
    Undefined(Failure, u64),
}

impl Datum {
    pub(super) fn write(&self, output: &mut Vec<u8>) -> Result<()> {
        let special = match *self {
            Datum::Integer(value) => {
                if value < 0 {
                    output.push(b'-');
                }
                output.extend_from_slice(itoa::Buffer::new().format(value.unsigned_abs() as u64).as_bytes());
                return Ok(());
            }
            Datum::Address(address) => return Ok(write!(output, "\"{address:#x}\"")?),
            Datum::Float(bits) if f64::from_bits(bits).is_finite() => {
                return Ok(write!(output, "{:?}", f64::from_bits(bits))?);
            }
            Datum::Float(bits) => Special::Bits(bits),
            Datum::Text(ref bytes) => match (str::from_utf8(bytes), Argument { text: bytes, is_string: true }.scalar())
            {
                (Ok(text), Scalar::Text(_)) => return Ok(serde_json::to_writer(output, text)?),
                _ => Special::Bytes(bytes.clone()),
            },
            Datum::Undefined(failure, detail) => Special::Undefined(failure, detail),
        };
        Ok(serde_json::to_writer(output, &special)?)
    }

    pub(super) fn read(raw: &RawValue) -> Result<Datum> {
        let plain = |text: &str, is_string| {
            Ok(match (Argument { text: text.as_bytes(), is_string }).scalar() {
                Scalar::Integer(value) => Datum::Integer(value),
                Scalar::Address(address) => Datum::Address(address),
                Scalar::Float(value) => Datum::Float(value.to_bits()),
                Scalar::Text(bytes) if is_string => Datum::Text(bytes.to_vec()),
                Scalar::Text(_) => bail!("a value is neither a string nor a number of 64 bits"),
            })
        };
        let datum = match raw.get().as_bytes().first() {
            Some(b'"') => plain(&Text::deserialize(raw)?.0, true)?,
            Some(b'{') => match Special::deserialize(raw).context("a value has an unknown form")? {
                Special::Bits(bits) => Datum::Float(bits),
                Special::Bytes(bytes) => Datum::Text(bytes),
                Special::Undefined(failure, detail) => Datum::Undefined(failure, detail),
            },
            _ => plain(raw.get(), false)?,
        };
        let is_too_long = matches!(&datum, Datum::Text(bytes) if bytes.len() as u64 > MAX_TEXT);
        ensure!(!is_too_long, "a string is longer than the limit of {MAX_TEXT} bytes");
        Ok(datum)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn any_datum() -> impl Strategy<Value = Datum> {
        prop_oneof![
            (i128::from(i64::MIN)..=u64::MAX.into()).prop_map(Datum::Integer),
            any::<u64>().prop_map(Datum::Address),
            prop::num::f64::ANY.prop_map(|value| Datum::Float(value.to_bits())),
            any::<Vec<u8>>().prop_map(Datum::Text),
            "(0x)?[0-9a-f\"\\\\\n\u{1b}é]{0,4}|true|1e3".prop_map(|text| Datum::Text(text.into_bytes())),
            any::<u64>().prop_map(|address| Datum::Undefined(Failure::Unreadable, address)),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn every_value_comes_back_as_it_was(datum in any_datum()) {
            let mut json = Vec::new();
            datum.write(&mut json).unwrap();
            prop_assert_eq!(Datum::read(serde_json::from_slice(&json).unwrap()).unwrap(), datum);
        }
    }
}
