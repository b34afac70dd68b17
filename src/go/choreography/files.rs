//! The folder that `monitor choreo -o` fills.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use super::Choreography;
use super::view_file::ViewWriter;
use crate::automata::svg;
use crate::go::model::Analysis;

/// The most bytes of a goroutine's function name that go into a file name. That leaves room for a number and a suffix
/// within 255 bytes.
const MAX_STEM_BYTES: usize = 200;

/// Writes the automaton of the whole program's messages, and that of each kind of goroutine, into `folder` as DOT and
/// as SVG. Returns a message for the user about each drawing that was simplified or left out.
pub fn write_files(analysis: &Analysis, choreography: &Choreography, folder: &Path) -> Result<Vec<String>> {
    fs::create_dir_all(folder).with_context(|| format!("cannot make the folder {}", folder.display()))?;
    let write = |name: &str, text: &str| {
        let path = folder.join(name);
        fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))
    };
    let mut notes = Vec::new();
    write("choreography.dot", &choreography.to_dot())?;
    let in_order = choreography.is_ordered.then(|| svg::draw(&choreography.lts).ok()).flatten();
    let picture = in_order.or_else(|| {
        let network = draw_network(analysis)?;
        notes.push("the order is too large to draw, so choreography.svg shows only who talks to whom".to_owned());
        Some(network)
    });
    let picture = picture.unwrap_or_else(|| {
        notes.push("the choreography is too large to draw; give choreography.dot to Graphviz".to_owned());
        svg::draw_notice("Too large to draw: see choreography.dot")
    });
    write("choreography.svg", &picture)?;

    let mut stems = HashSet::new();
    let mut undrawn = Vec::new();
    let writer = ViewWriter::new(analysis);
    for (id, role) in analysis.roles.iter().enumerate() {
        let stem = unique_stem(&role.name, &mut stems);
        let view = writer.automaton(id);
        write(&format!("{stem}.view.dot"), &writer.file(id, &view))?;
        let picture = svg::draw(&view).unwrap_or_else(|_| {
            undrawn.push(role.name.as_str());
            svg::draw_notice(&format!("Too large to draw: see {stem}.view.dot"))
        });
        write(&format!("{stem}.view.svg"), &picture)?;
    }
    if !undrawn.is_empty() {
        notes.push(format!("these views are too large to draw, but have DOT files: {}", undrawn.join(", ")));
    }
    Ok(notes)
}

fn draw_network(analysis: &Analysis) -> Option<String> {
    let name = |role: usize| analysis.roles[role].name.as_str();
    svg::draw_network(analysis.interactions.iter().map(|it| (name(it.from), it.element.as_str(), name(it.to)))).ok()
}

fn unique_stem(name: &str, taken: &mut HashSet<String>) -> String {
    let name = &name[..name.floor_char_boundary(MAX_STEM_BYTES)];
    let base = name.replace(|character: char| !character.is_alphanumeric() && character != '.', "_");
    let mut stem = base.clone();
    let mut number = 1;
    while !taken.insert(stem.to_lowercase()) {
        number += 1;
        stem = format!("{base}-{number}");
    }
    stem
}
