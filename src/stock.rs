//! The properties of `properties/`, embedded in the binary.

#[derive(Clone, Copy, Debug)]
pub struct Stock {
    pub name: &'static str,
    /// The first line of the opening comment.
    pub summary: &'static str,
    pub text: &'static str,
}

macro_rules! embed {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../properties/", $name, ".prop")))),*] };
}

pub fn all() -> impl Iterator<Item = Stock> {
    embed!("heap", "mutex", "files", "file-leaks", "fds", "glib-iter").into_iter().map(|(name, text)| {
        let summary = text.lines().next().unwrap_or_default().trim_start_matches(['#', ' ']);
        Stock { name, summary, text }
    })
}

pub fn find(name: &str) -> Option<Stock> {
    all().find(|stock| stock.name == name)
}
