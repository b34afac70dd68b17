//! Writes SVG for a finished layout. The `layout` crate's own writer is not used, because it leaves the page
//! transparent and far too long, and its font has no fixed width from which to compute the size of a label.

use std::fmt::Write;

use layout::core::format::{ClipHandle, RenderBackend};
use layout::core::geometry::Point;
use layout::core::style::StyleAttr;

const LINE_HEIGHT: f64 = 16.;
const CHARACTER_WIDTH: f64 = 7.9;
const PADDING: f64 = 6.;
const MARKED_WIDTH: usize = 3;
const PREAMBLE: &str = r##"<style>
text { font: 13px monospace; text-anchor: middle; fill: #111 }
ellipse, path { fill: none; stroke: #333; stroke-width: 1.2 }
ellipse.marked, path.marked { stroke: #d02830; stroke-width: 1.6 }
rect.marked { fill: #fde0e0 }
</style>
<marker id="end" markerWidth="8" markerHeight="6" refX="8" refY="3" orient="auto"><polygon points="0,0 8,3 0,6"/></marker>
<marker id="start" markerWidth="8" markerHeight="6" refY="3" orient="auto"><polygon points="8,0 0,3 8,6"/></marker>"##;

/// The layout library's style for a node or an arrow, which is highlighted in red if `is_marked`. The library passes
/// the style through to the [`Canvas`], which reads only that flag back from it, encoded as the line width.
pub fn look(is_marked: bool) -> StyleAttr {
    StyleAttr { line_width: if is_marked { MARKED_WIDTH } else { 1 }, ..StyleAttr::simple() }
}

fn class(look: &StyleAttr) -> &'static str {
    if look.line_width == MARKED_WIDTH { r#" class="marked""# } else { "" }
}

/// The size of a box around `text`.
pub fn text_size(text: &str) -> Point {
    let width = |line: &str| line.chars().map(|character| if character > '\u{2e7f}' { 2. } else { 1. }).sum();
    let columns = text.lines().map(width).fold(0., f64::max);
    Point::new(columns * CHARACTER_WIDTH + 2. * PADDING, text.lines().count() as f64 * LINE_HEIGHT + PADDING)
}

#[derive(Default)]
pub struct Canvas {
    /// The SVG of the arrows. It is written before `shapes`, so that an arrow which crosses a label passes under it.
    lines: String,
    shapes: String,
    corners: Vec<Point>,
}

impl Canvas {
    pub fn finish(self) -> String {
        let extent = |coordinate: fn(&Point) -> f64| {
            let least = self.corners.iter().map(coordinate).fold(f64::MAX, f64::min) - 2. * PADDING;
            let most = self.corners.iter().map(coordinate).fold(f64::MIN, f64::max) + 2. * PADDING;
            (least.floor(), (most - least).ceil())
        };
        let (x, width) = extent(|point| point.x);
        let (y, height) = extent(|point| point.y);
        let size = format!(r#"width="{width}" height="{height}""#);
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" {size} viewBox=\"{x} {y} {width} {height}\">\n{PREAMBLE}\n\
             <rect x=\"{x}\" y=\"{y}\" {size} fill=\"white\"/>\n{}{}</svg>\n",
            self.lines, self.shapes
        )
    }
}

impl RenderBackend for Canvas {
    fn draw_rect(&mut self, corner: Point, size: Point, look: &StyleAttr, _: Option<String>, _: Option<ClipHandle>) {
        self.corners.extend([corner, corner.add(size)]);
        let Point { x, y } = corner;
        let Point { x: width, y: height } = size;
        _ = writeln!(
            self.shapes,
            r##"<rect x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}" rx="4" fill="#e8eef7"{}/>"##,
            class(look)
        );
    }

    fn draw_line(&mut self, start: Point, stop: Point, look: &StyleAttr, _: Option<String>) {
        self.draw_arrow(&[(start, start), (stop, stop)], false, (false, false), look, None, "");
    }

    fn draw_circle(&mut self, centre: Point, size: Point, look: &StyleAttr, _: Option<String>) {
        let radius = size.scale(0.5);
        self.corners.extend([centre.sub(radius), centre.add(radius)]);
        let Point { x, y } = centre;
        let Point { x: rx, y: ry } = radius;
        _ = writeln!(self.shapes, r#"<ellipse cx="{x:.1}" cy="{y:.1}" rx="{rx:.1}" ry="{ry:.1}"{}/>"#, class(look));
    }

    fn draw_text(&mut self, centre: Point, text: &str, _: &StyleAttr) {
        let first_baseline = centre.y - text.lines().count() as f64 * LINE_HEIGHT / 2. + 0.78 * LINE_HEIGHT;
        for (number, line) in text.lines().enumerate() {
            let x = centre.x;
            let y = first_baseline + number as f64 * LINE_HEIGHT;
            let line = line.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
            _ = writeln!(self.shapes, r#"<text x="{x:.1}" y="{y:.1}">{line}</text>"#);
        }
    }

    /// Draws a Bézier curve. The first pair in `path` is a point and then its control point. Each later pair is a
    /// control point and then its point.
    fn draw_arrow(
        &mut self,
        path: &[(Point, Point)],
        _: bool,
        (has_start, has_end): (bool, bool),
        look: &StyleAttr,
        _: Option<String>,
        _: &str,
    ) {
        self.lines += "<path d=\"";
        for (index, &(first, second)) in path.iter().enumerate() {
            self.corners.extend([first, second]);
            let (before, between) = [("M", " C"), ("", " ")].get(index).copied().unwrap_or(("S", " "));
            _ = write!(self.lines, "{before}{:.1},{:.1}{between}{:.1},{:.1} ", first.x, first.y, second.x, second.y);
        }
        let start = if has_start { r#" marker-start="url(#start)""# } else { "" };
        let end = if has_end { r#" marker-end="url(#end)""# } else { "" };
        _ = writeln!(self.lines, "\"{start}{end}{}/>", class(look));
    }

    /// Does nothing. The layout library asks for a clip region only for nodes of Graphviz's `record` shape, which are
    /// never drawn here.
    fn create_clip(&mut self, _: Point, _: Point, _: usize) -> ClipHandle {
        0
    }
}
