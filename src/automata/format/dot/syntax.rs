//! From DOT text to nodes and edges, with Graphviz's rules for defaults, subgraphs and escapes.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use indexmap::IndexMap;
use pest::Parser;
use pest::error::{ErrorVariant, InputLocation};

use crate::automata::State;
use crate::base::diagnostic::Diagnostic;
use crate::base::source::{Source, Span};

const MAX_NESTING: usize = 64;
const MAX_EDGES: usize = 1 << 20;
const FINAL_SHAPE: &str = "doublecircle";
const ENTITIES: [(&str, &str); 7] = [
    ("&lt;", "<"),
    ("&gt;", ">"),
    ("&quot;", "\""),
    ("&rarr;", "→"),
    ("&#8594;", "→"),
    ("&#9651;", "△"),
    ("&amp;", "&"),
];

#[derive(pest_derive::Parser)]
#[grammar = "automata/format/dot/grammar.pest"]
struct Grammar;

type Pair<'a> = pest::iterators::Pair<'a, Rule>;

#[derive(Default)]
pub struct Graph {
    /// The position in the DOT text of the keyword that opens the graph, such as `digraph`. An error about the whole
    /// graph points here.
    pub span: Span,
    pub attributes: HashMap<Rc<str>, Text>,
    /// The nodes by name, each with whether it is drawn as a `doublecircle`, which means a final state.
    pub nodes: IndexMap<Rc<str>, bool>,
    pub edges: Vec<Arrow>,
}

pub struct Arrow {
    pub from: State,
    pub to: State,
    pub label: Text,
    pub span: Span,
}

impl Arrow {
    pub fn is_labelled(&self) -> bool {
        self.label.lines().next().is_some()
    }
}

#[derive(Clone, Default)]
pub struct Text {
    pub value: Rc<str>,
    pub span: Span,
}

impl Text {
    pub fn lines(&self) -> impl Iterator<Item = &str> {
        self.value.lines().map(str::trim).filter(|line| !line.is_empty())
    }
}

/// The default attributes that the DOT statements `node [...]` and `edge [...]` have set in the enclosing braces.
#[derive(Clone, Default)]
struct Defaults {
    is_final: bool,
    label: Text,
}

pub fn parse(source: &Arc<Source>) -> Result<Graph, Diagnostic> {
    let mut reader = Reader { source, graph: Graph::default() };
    for pair in Grammar::parse(Rule::file, &source.text).map_err(|error| explain(source, error))? {
        match pair.as_rule() {
            Rule::kind => reader.graph.span = span(&pair),
            Rule::body => {
                reader.body(pair, Defaults::default(), 0)?;
            }
            _ => {}
        }
    }
    Ok(reader.graph)
}

struct Reader<'a> {
    source: &'a Arc<Source>,
    graph: Graph,
}

impl Reader<'_> {
    /// Reads the statements between a pair of braces, and returns the nodes that they mention.
    fn body(&mut self, body: Pair, mut defaults: Defaults, depth: usize) -> Result<Vec<State>, Diagnostic> {
        if depth > MAX_NESTING {
            return Err(too_deep(self.source, body.as_span().start()));
        }
        let mut mentioned = Vec::new();
        for statement in body.into_inner() {
            match statement.as_rule() {
                Rule::attribute if depth == 0 => self.graph.attributes.extend(attribute(statement)),
                Rule::defaults => {
                    let target = children(&statement, Rule::target).map(|word| word.as_str().to_lowercase()).next();
                    for (key, text) in attributes(&statement) {
                        match (target.as_deref(), &*key) {
                            (Some("node"), "shape") => defaults.is_final = is_final_shape(&text),
                            (Some("edge"), "label") => defaults.label = text,
                            (Some("graph"), _) if depth == 0 => {
                                self.graph.attributes.insert(key, text);
                            }
                            _ => {}
                        }
                    }
                }
                Rule::chain => mentioned.extend(self.chain(&statement, &defaults, depth)?),
                _ => {}
            }
        }
        mentioned.sort_unstable();
        mentioned.dedup();
        Ok(mentioned)
    }

    /// Reads a statement such as `a -> {b c} -> d [label=x]`, or a single node, and returns the nodes that it mentions.
    fn chain(&mut self, chain: &Pair, defaults: &Defaults, depth: usize) -> Result<Vec<State>, Diagnostic> {
        let own: HashMap<Rc<str>, Text> = attributes(chain).collect();
        let mut groups: Vec<Vec<State>> = Vec::new();
        for operand in children(chain, Rule::operand) {
            groups.push(match children(&operand, Rule::body).next() {
                Some(body) => self.body(body, defaults.clone(), depth + 1)?,
                None => children(&operand, Rule::node).map(|node| self.node(&node, defaults)).collect(),
            });
        }
        if let ([nodes], Some(shape)) = (&groups[..], own.get("shape")) {
            for &node in nodes {
                self.graph.nodes[node as usize] = is_final_shape(shape);
            }
        }
        let label = own.get("label").or(own.get("xlabel")).unwrap_or(&defaults.label);
        let is_layout_aid =
            own.get("style").is_some_and(|style| style.value.contains("invis")) && label.value.is_empty();
        for (pair, arrow) in groups.windows(2).zip(children(chain, Rule::arrow)).filter(|_| !is_layout_aid) {
            let span = span(&arrow);
            if self.graph.edges.len() + pair[0].len() * pair[1].len() > MAX_EDGES {
                return Err(Diagnostic::new(self.source, span, format!("the graph has more than {MAX_EDGES} edges")));
            }
            for &from in &pair[0] {
                self.graph.edges.extend(pair[1].iter().map(|&to| Arrow { from, to, label: label.clone(), span }));
            }
        }
        Ok(groups.concat())
    }

    fn node(&mut self, node: &Pair, defaults: &Defaults) -> State {
        let name = children(node, Rule::id).map(text).next().unwrap_or_default();
        let entry = self.graph.nodes.entry(name.value);
        let state = entry.index() as State;
        entry.or_insert(defaults.is_final);
        state
    }
}

fn is_final_shape(shape: &Text) -> bool {
    shape.value.trim().eq_ignore_ascii_case(FINAL_SHAPE)
}

fn span(pair: &Pair) -> Span {
    Span { start: pair.as_span().start(), end: pair.as_span().start() + pair.as_str().trim_end().len() }
}

fn children<'a>(pair: &Pair<'a>, rule: Rule) -> impl Iterator<Item = Pair<'a>> + use<'a> {
    pair.clone().into_inner().filter(move |child| child.as_rule() == rule)
}

fn attributes<'a>(statement: &Pair<'a>) -> impl Iterator<Item = (Rc<str>, Text)> + use<'a> {
    children(statement, Rule::attribute).filter_map(attribute)
}

fn attribute(pair: Pair) -> Option<(Rc<str>, Text)> {
    let mut sides = children(&pair, Rule::id).map(text);
    Some((sides.next()?.value, sides.next()?))
}

fn text(id: Pair) -> Text {
    let span = span(&id);
    let pieces = id.into_inner().map(|piece| {
        let written = piece.as_str();
        match piece.as_rule() {
            Rule::quoted => unescape(&written[1..written.len() - 1]),
            Rule::html => strip_tags(&written[1..written.len() - 1]),
            _ => written.to_owned(),
        }
    });
    let value = ENTITIES.iter().fold(pieces.collect(), |value: String, (entity, plain)| value.replace(entity, plain));
    Text { value: value.into(), span }
}

fn unescape(written: &str) -> String {
    let mut plain = String::new();
    let mut characters = written.chars();
    while let Some(character) = characters.next() {
        match if character == '\\' { characters.next() } else { None } {
            None => plain.push(character),
            Some('n' | 'l' | 'r') => plain.push('\n'),
            Some('\n') => {}
            Some(escaped) => plain.push(escaped),
        }
    }
    plain
}

fn strip_tags(html: &str) -> String {
    let outside_tag = |piece: &str| match piece.split_once('>') {
        Some((tag, rest)) if tag.to_lowercase().starts_with("br") => format!("\n{rest}"),
        Some((_, rest)) => rest.to_owned(),
        None => piece.to_owned(),
    };
    html.replace('\n', " ").split('<').map(outside_tag).collect()
}

fn too_deep(source: &Arc<Source>, at: usize) -> Diagnostic {
    Diagnostic::new(source, Span { start: at, end: at }, format!("subgraphs are nested more than {MAX_NESTING} deep"))
}

fn explain(source: &Arc<Source>, error: pest::error::Error<Rule>) -> Diagnostic {
    let (InputLocation::Pos(at) | InputLocation::Span((at, _))) = error.location;
    let ErrorVariant::ParsingError { positives, .. } = error.variant else { return too_deep(source, at) };
    let rest = &source.text[at..];
    let expects = |rule| positives.contains(&rule);
    let message = match () {
        () if expects(Rule::kind) => "expected `digraph`, which starts a DOT file",
        () if rest.starts_with("--") => "an automaton's edges have a direction: write `->` in a `digraph`",
        () if rest.starts_with('"') && Grammar::parse(Rule::quoted, rest).is_err() => "this quote is never closed",
        () if rest.starts_with("/*") => "this comment is never closed",
        () if expects(Rule::EOI) => "expected the end of the file, after its one graph",
        () if expects(Rule::end) => "expected `name=value` or `]`; a label needs double quotes around it",
        () if expects(Rule::close) && rest.is_empty() => "the file ends before its closing `}`",
        () if expects(Rule::close) => "expected a node, an edge or `}`",
        () if expects(Rule::equals) => "expected `=`; a label needs double quotes around it",
        () if expects(Rule::open) && !expects(Rule::operand) => "expected `{`",
        () => "expected a name, or text in double quotes",
    };
    let start = if rest.is_empty() { source.text.trim_end().len() } else { at };
    Diagnostic::new(source, Span { start, end: start + rest.chars().next().map_or(0, char::len_utf8) }, message)
}
