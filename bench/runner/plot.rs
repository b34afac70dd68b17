//! The tables as one SVG: a dot for each median, on a line from the lowest sample to the highest.

use super::results::{Results, Row, rounded};

const WIDTH: f64 = 860.0;
const LINE: f64 = 20.0;
const AXIS_START: f64 = 340.0;
const AXIS_LENGTH: f64 = 440.0;
/// A table whose medians differ by more than this factor gets a logarithmic axis.
const WIDEST_LINEAR: f64 = 50.0;
const STYLE: &str = "text { font: 12px sans-serif; fill: #222 } .title { font-weight: bold } .name { text-anchor: end }
    .tick { text-anchor: middle; fill: #666; font-size: 10px } .grid { stroke: #ddd }
    .ours { stroke: #c2410c; fill: #c2410c } .other { stroke: #475569; fill: #475569 }";

/// The horizontal axis of one table's plot.
struct Axis {
    /// The values at the evenly spaced marks.
    ticks: Vec<f64>,
    is_logarithmic: bool,
}

impl Axis {
    fn of(table: &Results) -> Axis {
        let spreads = || table.rows.iter().filter_map(Row::spread);
        let least = spreads().map(|spread| spread.median).fold(f64::INFINITY, f64::min);
        let most = spreads().map(|spread| spread.most).fold(1e-9, f64::max);
        let is_logarithmic = least > 0.0 && most > least * WIDEST_LINEAR;
        let ticks = if is_logarithmic {
            (least.log10().floor() as i32..=most.log10().ceil() as i32).map(|power| 10f64.powi(power)).collect()
        } else {
            let decade = 10f64.powf(most.log10().floor());
            let step = if most < 2.0 * decade { decade / 2.0 } else { decade };
            (0..=(most / step).ceil() as i32).map(|index| f64::from(index) * step).collect()
        };
        Axis { ticks, is_logarithmic }
    }

    fn x(&self, value: f64) -> f64 {
        let scaled = |value: f64| if self.is_logarithmic { value.log10() } else { value };
        let first = self.ticks[0];
        let last = self.ticks[self.ticks.len() - 1];
        (AXIS_START + AXIS_LENGTH * (scaled(value.max(first)) - scaled(first)) / (scaled(last) - scaled(first))).round()
    }
}

fn text(x: f64, y: f64, class: &str, words: &str) -> String {
    let words = words.replace('&', "&amp;").replace('<', "&lt;");
    format!("<text x='{x}' y='{}' class='{class}'>{words}</text>\n", y + 4.0)
}

fn panel(table: &Results, top: f64) -> String {
    let axis = Axis::of(table);
    let bottom = top + LINE * (table.rows.len() + 1) as f64;
    let mut svg = text(10.0, top, "title", &format!("{} ({})", table.title, table.unit));
    for &tick in &axis.ticks {
        svg += &format!("<path class='grid' d='M{} {}V{}'/>\n", axis.x(tick), top + LINE / 2.0, bottom - LINE / 2.0);
        svg += &text(axis.x(tick), bottom, "tick", &((tick * 1e9).round() / 1e9).to_string());
    }
    for (index, row) in table.rows.iter().enumerate() {
        let y = top + LINE * (index + 1) as f64;
        svg += &text(AXIS_START - 10.0, y, "name", &row.name);
        let Some(spread) = row.spread() else {
            svg += &text(AXIS_START + 8.0, y, "", "cannot run");
            continue;
        };
        let class = if row.name.starts_with("monitor") { "ours" } else { "other" };
        let [median, least, most] = [spread.median, spread.least, spread.most].map(|value| axis.x(value));
        svg +=
            &format!("<g class='{class}'><path d='M{least} {y}H{most}'/><circle cx='{median}' cy='{y}' r='3'/></g>\n");
        svg += &text(most + 8.0, y, "", &rounded(spread.median));
    }
    svg
}

pub fn draw(tables: &[Results]) -> String {
    let mut panels = String::new();
    let mut height = LINE;
    for table in tables {
        panels += &panel(table, height);
        height += LINE * (table.rows.len() + 3) as f64;
    }
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{height}' viewBox='0 0 {WIDTH} {height}'>\n\
         <style>{STYLE}</style>\n<rect width='100%' height='100%' fill='white'/>\n{panels}</svg>\n"
    )
}
