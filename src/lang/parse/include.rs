//! Reads the files that a property file includes, and parses them as one source.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Pair, Parsed, Rule, literal, parse_scanned, parse_tree, part, span};
use crate::base::diagnostic::{Diagnostic, one_line_message};
use crate::base::input;
use crate::base::source::{Source, Span};
use crate::lang::stock;

const MAX_FILES: usize = 64;

/// A property file with all that it includes.
pub struct File<'a> {
    pub source: Arc<Source>,
    /// The declarations of the included files, each after those of the files that it includes itself.
    pub included: Vec<Pair<'a>>,
    pub items: Vec<Pair<'a>>,
}

/// Whether `item` declares something for rules to use, and checks nothing itself.
pub fn is_declaration(item: &Pair) -> bool {
    matches!(item.as_rule(), Rule::spec | Rule::constant | Rule::named_event | Rule::include)
}

fn is_brought_in(item: &Pair) -> bool {
    // An event can name a library that its file declares.
    is_declaration(item) || item.as_rule() == Rule::library
}

/// Parses `root` and the files that it includes, and gives the result to `lower`.
pub fn with_includes<T>(root: &Arc<Source>, lower: impl FnOnce(File) -> Parsed<T>) -> Parsed<T> {
    let mut text = String::new();
    let own = Arc::new(Source::new(&root.name, root.own_text()));
    let items: Vec<Pair> = parse_tree(&own, &mut text)?.collect();
    let mut reader = Reader { whole: Source::clone(&own), texts: Vec::new(), open: Vec::new(), seen: HashSet::new() };
    if root.is_whole {
        reader.take_from(root)?;
    } else {
        reader.open.extend(Path::new(&root.name).canonicalize());
        reader.follow(root, &items)?;
    }
    let source = Arc::new(reader.whole);
    let mut included = Vec::new();
    for text in &reader.texts {
        included.extend(parse_scanned(text).filter(is_brought_in));
    }
    lower(File { source, included, items })
}

/// The text of `root`, with paths in its `include` lines that lead to the same files from any folder.
pub fn with_absolute_paths(root: &Arc<Source>) -> Parsed<String> {
    let mut scanned = String::new();
    let items: Vec<Pair> = parse_tree(root, &mut scanned)?.collect();
    let mut text = root.text.clone();
    for written in includes(&items).iter().rev() {
        if let Included::File(path) = locate(root, written)? {
            let path = std::path::absolute(&path).unwrap_or(path);
            let quoted = path.to_string_lossy().replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
            text.replace_range(span(written).start..span(written).end, &format!("\"{quoted}\""));
        }
    }
    Ok(text)
}

/// The quoted names of all the `include` lines among `items`.
fn includes<'a>(items: &[Pair<'a>]) -> Vec<Pair<'a>> {
    let inner = |item: &Pair<'a>| match item.as_rule() {
        Rule::property => item.clone().into_inner().collect(),
        _ => vec![item.clone()],
    };
    let lines = items.iter().flat_map(inner).filter(|item| item.as_rule() == Rule::include);
    lines.map(|line| part(&line, Rule::string)).collect()
}

enum Included {
    Stock(stock::Stock),
    File(PathBuf),
}

/// What the name `written` in an `include` line of `source` stands for.
fn locate(source: &Arc<Source>, written: &Pair) -> Parsed<Included> {
    let name = literal::text(source, written)?;
    Ok(match stock::find_includable(&name) {
        Some(stock) => Included::Stock(stock),
        None => Included::File(Path::new(&source.name).parent().unwrap_or(Path::new("")).join(name)),
    })
}

struct Reader {
    whole: Source,
    /// The text of each included file, ready for the parser. Blanks before it give it its offset in `whole`.
    texts: Vec<String>,
    /// The chain of files that leads to the one that is being read.
    open: Vec<PathBuf>,
    seen: HashSet<PathBuf>,
}

impl Reader {
    fn follow(&mut self, source: &Arc<Source>, items: &[Pair]) -> Parsed<()> {
        for written in includes(items) {
            let error = |message: String| Diagnostic::new(source, span(&written), message);
            let included = locate(source, &written)?;
            let identity = match &included {
                Included::Stock(stock) => PathBuf::from(stock.name),
                Included::File(path) => path.canonicalize().map_err(|cause| {
                    error(format!("cannot include {}: {cause}", path.display())).suggest(
                        written.as_str().trim_matches('"'),
                        stock::all().chain(stock::lists()).map(|stock| stock.name),
                    )
                })?,
            };
            if let Some(start) = self.open.iter().position(|open| *open == identity) {
                let names = self.open[start..].iter().chain([&identity]).filter_map(|path| path.file_name());
                let names = Vec::from_iter(names.map(|name| name.to_string_lossy()));
                return Err(error("this makes a cycle of includes".into()).help(names.join(" includes ")));
            }
            if !self.seen.insert(identity.clone()) {
                continue;
            }
            if self.seen.len() > MAX_FILES {
                return Err(error(too_many_files()));
            }
            let other = Arc::new(read(&included).map_err(|cause| error(one_line_message(&cause)))?);
            let mut text = String::new();
            let items: Vec<Pair> = parse_tree(&other, &mut text)?.collect();
            if !items.iter().any(is_brought_in) {
                return Err(error(format!("{} has no constant, event or spec to include", other.name))
                    .help("only those outside `property` blocks count; to check its rules, give it to --prop"));
            }
            self.open.push(identity);
            self.follow(&other, &items)?;
            self.open.pop();
            self.append(&other, &text).map_err(error)?;
        }
        Ok(())
    }

    /// Takes the included files that `root` already holds.
    fn take_from(&mut self, root: &Arc<Source>) -> Parsed<()> {
        for (name, text) in root.files().skip(1) {
            let other = Arc::new(Source::new(name, text));
            let mut text = String::new();
            parse_tree(&other, &mut text).map(drop)?;
            self.append(&other, &text).map_err(|message| Diagnostic::new(root, Span::default(), message))?;
        }
        Ok(())
    }

    /// Adds the file `other`, whose text is `scanned` for the parser.
    fn append(&mut self, other: &Source, scanned: &str) -> Result<(), String> {
        if self.texts.len() == MAX_FILES {
            return Err(too_many_files());
        }
        let start = self.whole.include(other);
        if self.whole.text.len() as u64 > input::MAX_TEXT_BYTES {
            return Err("a property and the files that it includes can have 1 MiB at most".into());
        }
        self.texts.push(" ".repeat(start) + scanned);
        Ok(())
    }
}

fn too_many_files() -> String {
    format!("a property can include {MAX_FILES} files at most")
}

fn read(included: &Included) -> anyhow::Result<Source> {
    match included {
        Included::Stock(stock) => Ok(Source::new(&format!("{}.prop", stock.name), stock.text)),
        Included::File(path) => {
            let name = path.to_string_lossy();
            // Opening a pipe or a terminal would wait for ever.
            anyhow::ensure!(path.is_file(), "cannot include {name}: it is not a regular file");
            Ok(Source::new(&name, &input::read_text(std::fs::File::open(path), &name, "property")?))
        }
    }
}
