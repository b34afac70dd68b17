//! What the manual refers to exists, and what exists is in the manual.

use std::collections::BTreeSet;

use clap::Command;
use harness::repository;
use propmon::internals::cli;
use propmon::internals::lang::stock;

use crate::page::{Page, entries};

#[track_caller]
fn assert_none(what: &str, found: impl IntoIterator<Item = String>) {
    let found = Vec::from_iter(found);
    assert!(found.is_empty(), "{what}: {found:#?}");
}

fn words(code: &str) -> impl Iterator<Item = &str> {
    code.split(|letter: char| !letter.is_alphanumeric() && letter != '-')
}

/// `monitor` itself, and its subcommands.
fn commands() -> Vec<Command> {
    let mut monitor = cli::definition();
    monitor.build();
    monitor.get_subcommands().chain([&monitor]).cloned().collect()
}

fn options(command: &Command) -> impl Iterator<Item = String> {
    command.get_arguments().filter_map(|argument| Some(format!("--{}", argument.get_long()?)))
}

#[test]
fn each_option_is_on_a_page_that_shows_its_command() {
    let pages = Page::all();
    let mut missing = Vec::new();
    for command in commands() {
        let name = command.get_bin_name().unwrap_or(command.get_name());
        let its_pages = pages.iter().filter(|page| page.code().any(|code| code.contains(name)));
        let shown = BTreeSet::from_iter(its_pages.flat_map(Page::code).flat_map(words));
        let lacking = options(&command).filter(|option| !shown.contains(option.as_str()));
        missing.extend(lacking.map(|option| format!("{name} {option}")));
    }
    assert_none("options that the manual lacks", missing);
}

#[test]
fn each_option_in_the_prose_exists() {
    let known = BTreeSet::from_iter(commands().iter().flat_map(options));
    for page in Page::all().iter().filter(|page| !page.is_about_benchmarks()) {
        let ours = page.spans().filter(|span| span.starts_with("--") || span.starts_with("monitor "));
        let unknown =
            ours.flat_map(words).filter(|&word| word.len() > 2 && word.starts_with("--") && !known.contains(word));
        assert_none(page.name(), unknown.map(String::from));
    }
}

#[test]
fn links_and_paths_lead_somewhere() {
    for page in Page::all() {
        let leads_somewhere = |link: &str| {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
            target.exists() && (anchor.is_empty() || Page::read(target).anchors().any(|known| known == anchor))
        };
        let broken = page.links().filter(|link| !link.starts_with("https://") && !leads_somewhere(link));
        let is_path = |span: &&str| {
            let folders = ["src/", "tests/", "bench/", "examples/", "scripts/", "properties/"];
            folders.iter().any(|folder| span.starts_with(folder)) && !span.contains([' ', '*'])
        };
        let absent = page.spans().filter(is_path).filter(|path| !repository().join(path).exists());
        assert_none(page.name(), broken.chain(absent).map(String::from));
    }
}

#[test]
fn the_readme_links_to_each_page() {
    let readme = Page::read(repository().join("README.md"));
    let is_linked = |name: &String| name == readme.name() || readme.links().any(|link| link == name);
    assert_none("pages", Page::all().iter().map(|page| page.name().to_owned()).filter(|name| !is_linked(name)));
}

#[track_caller]
fn assert_named_on(page: &str, names: impl Iterator<Item = String>) {
    let page = Page::read(repository().join(page));
    assert_none(page.name(), names.filter(|name| !page.spans().any(|span| span == name)));
}

#[test]
fn each_module_and_stock_property_is_described() {
    let modules = entries("src").map(|path| path.file_stem().unwrap().to_str().unwrap().to_owned());
    assert_named_on("docs/architecture.md", modules.filter(|name| name != "lib" && name != "main"));
    assert_named_on("docs/stock.md", stock::all().map(|stock| stock.name.to_owned()));
}
