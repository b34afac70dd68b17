//! Pictures of automata, laid out without Graphviz.
//!
//! An arrow's label is a node of the layout, with a line into it and an arrow out of it. The layout library's own
//! labels run into each other, and its loops can make it panic.

mod canvas;

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Result, ensure};
use layout::adt::dag::NodeHandle;
use layout::core::base::Orientation;
use layout::core::format::{RenderBackend, Renderable};
use layout::core::geometry::{Point, Position};
use layout::std_shapes::shapes::{Arrow, Element, LineEndKind, ShapeKind};
use layout::topo::layout::VisualGraph;

use self::canvas::{Canvas, look, text_size};
use super::diagram::{Diagram, Link, Node, Outline};
use super::dot;
use crate::automata::Lts;
use crate::base::Interner;
use crate::base::text::printable;

/// The limits on the size of a graph that is drawn as SVG. Nobody can follow a larger drawing, and its layout takes
/// seconds.
const MAX_NODES: usize = 40;
const MAX_ARROWS: usize = 80;
const MAX_LABELS: usize = 150;
const DIRECTION: Orientation = Orientation::TopToBottom;
const STATE_DIAMETER: f64 = 36.;
/// The oval that is drawn for a state is wider than the text in it by this factor.
const OVAL_STRETCH: f64 = 1.15;
const START_DIAMETER: f64 = 6.;
/// The space in pixels around each node of an SVG drawing. The layout library moves the bends of arrows up and down by
/// whole pixels, and panics if two bends meet. The odd fraction prevents that: no two rows of nodes are a whole number
/// of pixels apart.
const MARGIN: Point = Point { x: 24., y: 26.37 };
/// The distance in pixels between a node and the label of its self-loop, which is drawn to its right.
const LOOP_WIDTH: f64 = 30.;

/// The SVG picture of `lts`. Edges between the same two states share an arrow, with a line of text for each label.
pub fn draw<L: Display>(lts: &Lts<L>) -> Result<String> {
    let mut diagram = Diagram::default();
    diagram.add_node("", Outline::Point);
    diagram.link(0, 1);
    for state in lts.states() {
        let from =
            diagram.add_node(format!("q{state}"), if lts.is_final(state) { Outline::Double } else { Outline::Single });
        for (label, to) in lts.moves(state) {
            diagram.link(from, to as usize + 1).labels.push(dot::shown(label));
        }
    }
    draw_diagram(&diagram)
}

/// The SVG picture of a graph with named nodes, and an arrow for each `(from, label, to)` in `links`.
pub fn draw_network<'a>(links: impl IntoIterator<Item = (&'a str, &'a str, &'a str)>) -> Result<String> {
    let mut names = Interner::default();
    let mut diagram = Diagram::default();
    for (from, label, to) in links {
        diagram.link(names.insert_full(from).0, names.insert_full(to).0).labels.push(label.to_owned());
    }
    for name in names {
        diagram.add_node(name, Outline::Single);
    }
    draw_diagram(&diagram)
}

/// An SVG image that shows only the message `text`. It is written in place of a graph that could not be drawn.
pub fn draw_notice(text: &str) -> String {
    let mut canvas = Canvas::default();
    label_box(&[text.to_owned()], false).render(false, &mut canvas);
    canvas.finish()
}

fn element(shape: ShapeKind, size: Point, is_marked: bool) -> Element {
    let mut element = Element::create(shape, look(is_marked), DIRECTION, size);
    element.pos = Position::new(Point::zero(), size, Point::zero(), MARGIN);
    element
}

fn node_shape(node: &Node) -> Element {
    let text = printable(&node.name).into_owned();
    let size = Point::new(text_size(&text).x * OVAL_STRETCH, STATE_DIAMETER);
    let size = Point::new(size.x.max(STATE_DIAMETER), size.y);
    match node.outline {
        Outline::Point => element(ShapeKind::Circle(String::new()), Point::splat(START_DIAMETER), node.is_marked),
        Outline::Single => element(ShapeKind::Circle(text), size, node.is_marked),
        Outline::Double => element(ShapeKind::DoubleCircle(text), size, node.is_marked),
    }
}

fn label_box(labels: &[String], is_marked: bool) -> Element {
    let text = labels.iter().map(|label| printable(label)).collect::<Vec<_>>().join("\n");
    let size = text_size(&text);
    element(ShapeKind::Box(text), size, is_marked)
}

pub fn draw_diagram(diagram: &Diagram) -> Result<String> {
    let Diagram { nodes, links: arrows } = diagram;
    let label_count: usize = arrows.values().map(|link| link.labels.len()).sum();
    ensure!(
        (1..=MAX_NODES).contains(&nodes.len()) && arrows.len() <= MAX_ARROWS && label_count <= MAX_LABELS,
        "a picture holds at most {MAX_NODES} nodes, {MAX_ARROWS} arrows and {MAX_LABELS} labels"
    );
    let mut finished = Vec::new();
    let mut is_visited = vec![false; nodes.len()];
    for node in 0..nodes.len() {
        visit(node, diagram, &mut is_visited, &mut finished);
    }
    let height = |node| finished.iter().position(|&other| other == node);

    let mut graph = VisualGraph::new(DIRECTION);
    let handles: Vec<NodeHandle> = nodes.iter().map(|node| graph.add_node(node_shape(node))).collect();
    let mut loops = Vec::new();
    for (&(from, to), Link { labels, is_marked }) in arrows {
        let arrow = Arrow { look: look(*is_marked), ..Arrow::default() };
        let source = handles[from];
        let target = handles[to];
        if labels.is_empty() {
            graph.add_edge(arrow, source, target);
            continue;
        }
        let label = label_box(labels, *is_marked);
        if from == to {
            make_room_for_loop(graph.pos_mut(source), label.pos.size(false));
            loops.push((source, label));
            continue;
        }
        let label = graph.add_node(label);
        let line = Arrow { end: LineEndKind::None, ..arrow.clone() };
        if height(from) > height(to) {
            graph.add_edge(line, source, label);
            graph.add_edge(arrow, label, target);
        } else {
            graph.add_edge(arrow.reverse(), target, label);
            graph.add_edge(line, label, source);
        }
    }
    let mut canvas = Canvas::default();
    // The layout library has many assertions about its own geometry, so its panics are caught. A drawing that fails
    // must not throw away the analysis that came before it.
    let laid_out = catch_unwind(AssertUnwindSafe(|| graph.do_it(false, false, false, &mut canvas)));
    ensure!(laid_out.is_ok(), "the layout failed");
    for (node, label) in loops {
        draw_loop(&mut canvas, graph.element(node), label);
    }
    Ok(canvas.finish())
}

/// Adds the nodes below `node` to `finished` in depth-first postorder. When nodes are stacked in that order, only the
/// arrows that close a cycle point upwards.
fn visit(node: usize, diagram: &Diagram, is_visited: &mut [bool], finished: &mut Vec<usize>) {
    if !std::mem::replace(&mut is_visited[node], true) {
        for (&(_, to), _) in diagram.links.range((node, 0)..(node + 1, 0)) {
            visit(to, diagram, is_visited, finished);
        }
        finished.push(node);
    }
}

/// Widens the right margin of the node at `position`, to make room for a self-loop whose label has the size `label`.
fn make_room_for_loop(position: &mut Position, label: Point) {
    let size = position.size(false);
    let room = Point::new(LOOP_WIDTH + label.x, (label.y - size.y).max(0.));
    *position = Position::new(Point::zero(), size, Point::new(-room.x / 2., 0.), MARGIN.add(room));
}

fn draw_loop(canvas: &mut Canvas, node: &Element, mut label: Element) {
    let rim = node.pos.center().add(Point::new(node.pos.size(false).x / 2., 0.));
    let half = |side: f64| {
        let control = rim.add(Point::new(1.3 * LOOP_WIDTH, side * 0.8 * LOOP_WIDTH));
        (node.get_connector_location(control, 1., &None).0, control)
    };
    let (end, control) = half(1.);
    canvas.draw_arrow(&[half(-1.), (control, end)], false, (false, true), &label.look, None, "");
    label.move_to(rim.add(Point::new(LOOP_WIDTH + label.pos.size(false).x / 2., 0.)));
    label.render(false, canvas);
}
