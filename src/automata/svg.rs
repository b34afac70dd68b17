//! Pictures of automata, laid out without Graphviz.

use std::collections::BTreeMap;
use std::fmt::Display;

use anyhow::{Result, ensure};
use layout::backends::svg::SVGWriter;
use layout::core::base::Orientation;
use layout::core::geometry::Point;
use layout::core::style::StyleAttr;
use layout::std_shapes::shapes::{Arrow, Element, ShapeKind};
use layout::topo::layout::VisualGraph;

use super::{Lts, State, dot};
use crate::report::printable;

/// Past these nobody can follow the picture, and the layout takes seconds.
const MAX_STATES: usize = 40;
const MAX_ARROWS: usize = 80;
const STATE_DIAMETER: f64 = 40.;
const DIRECTION: Orientation = Orientation::TopToBottom;

/// Edges between the same two states share an arrow, with a line for each label.
pub fn draw<L: Display>(lts: &Lts<L>) -> Result<String> {
    let mut arrows: BTreeMap<(State, State), Vec<String>> = BTreeMap::new();
    for state in lts.states() {
        for (label, to) in lts.moves(state) {
            arrows.entry((state, to)).or_default().push(dot::shown(label));
        }
    }
    ensure!(
        lts.state_count() <= MAX_STATES && arrows.len() <= MAX_ARROWS,
        "a picture holds at most {MAX_STATES} states and {MAX_ARROWS} arrows"
    );
    let mut graph = VisualGraph::new(DIRECTION);
    let start = graph.add_node(element(ShapeKind::None, Point::splat(1.)));
    let nodes: Vec<_> = lts
        .states()
        .map(|state| {
            let shape = if lts.is_final(state) { ShapeKind::DoubleCircle } else { ShapeKind::Circle };
            graph.add_node(element(shape(format!("q{state}")), Point::splat(STATE_DIAMETER)))
        })
        .collect();
    graph.add_edge(Arrow::simple(""), start, nodes[0]);
    for ((from, to), labels) in arrows {
        graph.add_edge(arrow(&labels), nodes[from as usize], nodes[to as usize]);
    }
    Ok(render(graph))
}

fn element(shape: ShapeKind, size: Point) -> Element {
    Element::create(shape, StyleAttr::simple(), DIRECTION.flip(), size)
}

fn arrow(labels: &[String]) -> Arrow {
    Arrow::simple(&labels.iter().map(|label| printable(label)).collect::<Vec<_>>().join("\n"))
}

fn render(mut graph: VisualGraph) -> String {
    let mut writer = SVGWriter::new();
    graph.do_it(false, false, false, &mut writer);
    writer.finalize()
}
