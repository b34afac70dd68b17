//! As much of Markdown as the manual uses.

use std::fs;
use std::path::PathBuf;

use harness::repository;

pub struct Page {
    pub path: PathBuf,
    /// All the text outside the code blocks.
    pub prose: String,
    pub blocks: Vec<Block>,
}

pub struct Block {
    pub line: usize,
    /// The text after the block's opening backquotes, such as `sh`.
    pub kind: String,
    pub text: String,
}

pub fn entries(folder: &str) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(repository().join(folder)).unwrap().map(|entry| entry.unwrap().path())
}

impl Page {
    pub fn all() -> Vec<Page> {
        let manual = entries("docs").filter(|path| path.extension().is_some_and(|extension| extension == "md"));
        manual.chain([repository().join("README.md")]).map(Page::read).collect()
    }

    pub fn read(path: PathBuf) -> Page {
        let text = fs::read_to_string(&path).unwrap();
        let mut page = Page { path, prose: String::new(), blocks: Vec::new() };
        let mut lines = (1..).zip(text.lines());
        while let Some((line, content)) = lines.next() {
            if let Some(kind) = content.strip_prefix("```") {
                let inside = lines.by_ref().map(|(_, content)| content).take_while(|&content| content != "```");
                let text = inside.flat_map(|content| [content, "\n"]).collect();
                page.blocks.push(Block { line, kind: kind.into(), text });
            } else {
                page.prose.extend([content, "\n"]);
            }
        }
        page
    }

    pub fn name(&self) -> &str {
        self.path.strip_prefix(repository()).unwrap().to_str().unwrap()
    }

    /// Whether this page's commands and options are the benchmark's, which takes minutes and a release build.
    pub fn is_about_benchmarks(&self) -> bool {
        self.name() == "docs/performance.md"
    }

    /// The pieces of the prose that stand between backquotes.
    pub fn spans(&self) -> impl Iterator<Item = &str> {
        self.prose.split('`').skip(1).step_by(2)
    }

    /// The spans and the blocks.
    pub fn code(&self) -> impl Iterator<Item = &str> {
        self.spans().chain(self.blocks.iter().map(|block| block.text.as_str()))
    }

    /// The targets of links and the sources of images.
    pub fn links(&self) -> impl Iterator<Item = &str> {
        let between = |start, end| self.prose.split(start).skip(1).map(move |rest| rest.split_once(end).unwrap().0);
        between("](", ')').chain(between("src=\"", '"'))
    }

    /// The names by which GitHub links to the headings.
    pub fn anchors(&self) -> impl Iterator<Item = String> {
        self.prose.lines().filter(|line| line.starts_with('#')).map(|heading| {
            let words = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
            words.replace(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter), "")
        })
    }
}
