//! Loads properties from text, from files and from the stock.

use std::fmt;
use std::path::Path;

use super::Error;
use crate::lang::{self, Input, ir, stock};

/// The contents of a property file: one property, or several `property` blocks.
///
/// ```
/// use propmon::Property;
///
/// let files = Property::parse(
///     "files",
///     "slice on fd
///      state closed { on open(fd) -> open }
///      state open non-accepting { on close(fd) -> closed }",
/// )?;
/// assert_eq!(files.names(), ["files"]);
///
/// let heap = Property::stock("heap")?;
/// assert_eq!(heap.names(), ["heap"]);
///
/// let error = Property::parse("typo", "state a { on f() -> b }").unwrap_err();
/// assert!(error.to_string().contains("typo.prop:1"));
/// # Ok::<(), propmon::Error>(())
/// ```
#[derive(Clone)]
pub struct Property {
    pub(super) automata: Vec<ir::Property>,
    pub(super) origin: PropertyOrigin,
}

/// Where a property came from: the name of a built-in one, or source text. `Command` needs this to pass the property to
/// the `monitor` executable that it starts.
#[derive(Clone, Debug)]
pub(super) enum PropertyOrigin {
    Stock(String),
    /// The source text of a property, which is written to a file called `file_name` for the child to load. A property
    /// without a `property` block takes its name from that file name.
    Text {
        file_name: String,
        text: String,
    },
}

impl Property {
    /// Reads a property from `text`. It is called `name`, unless the text has `property` blocks with their own names.
    ///
    /// Messages refer to the text as the file `name.prop`, so `name` must be usable as the name of a file.
    pub fn parse(name: &str, text: &str) -> Result<Property, Error> {
        if name.is_empty() || name.contains(['/', '\0']) {
            return Err(Error::new(format_args!("{name:?} cannot name a property; use a word such as `queue`")));
        }
        let file_name = format!("{name}.prop");
        Property::of_input(&Input::new(&file_name, name, text), file_name)
    }

    /// Reads a property file, once and now. A property without a `property` block is named after the file.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Property, Error> {
        let path = path.as_ref();
        let name = path.to_str().ok_or_else(|| Error::new(format_args!("the path {path:?} is not UTF-8")))?;
        // The loader takes `-` for standard input, and a name such as `heap` for a built-in property, as on the command
        // line. Here such a name must mean a file.
        let is_special = name == "-" || stock::find(name).is_some();
        let input = Input::open(&if is_special { format!("./{name}") } else { name.to_owned() }).map_err(Error::new)?;
        Property::of_input(&input, path.file_name().unwrap_or_default().to_string_lossy().into_owned())
    }

    fn of_input(input: &Input, file_name: String) -> Result<Property, Error> {
        let automata = input.properties().map_err(Error::new)?;
        let text = input.portable_text().map_err(Error::new)?;
        Ok(Property { automata, origin: PropertyOrigin::Text { file_name, text } })
    }

    /// One of the properties that are built in, such as `heap` or `mutex`. `monitor stock` lists them.
    pub fn stock(name: &str) -> Result<Property, Error> {
        if stock::find(name).is_none() {
            let names = Vec::from_iter(stock::all().map(|stock| stock.name)).join(", ");
            return Err(Error::new(format_args!("there is no stock property `{name}`; these exist: {names}")));
        }
        let automata = lang::load(name).map_err(Error::new)?;
        Ok(Property { automata, origin: PropertyOrigin::Stock(name.to_owned()) })
    }

    /// The names under which a [`Report`](crate::Report) gives the verdicts: one for each `property` block.
    pub fn names(&self) -> Vec<&str> {
        let first_parts = self.automata.iter().filter(|automaton| !automaton.is_second_part());
        first_parts.map(|automaton| automaton.name.as_str()).collect()
    }
}

impl fmt::Debug for Property {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Property").field("names", &self.names()).finish_non_exhaustive()
    }
}
