//! The pairs of specs that the tests and the benchmark share.

use std::collections::BTreeMap;

#[derive(serde::Deserialize)]
pub struct Pair {
    parameters: String,
    reference: String,
    candidate: String,
    pub verdict: String,
    pub witness: Option<serde_json::Value>,
    #[serde(default)]
    pub linear: bool,
}

impl Pair {
    pub fn all() -> BTreeMap<String, Pair> {
        toml::from_str(include_str!("pairs.toml")).unwrap()
    }

    /// The text of the reference's file, and of the candidate's.
    pub fn files(&self) -> [String; 2] {
        [&self.reference, &self.candidate].map(|body| format!("spec answer({}) {{ return {body} }}\n", self.parameters))
    }
}
