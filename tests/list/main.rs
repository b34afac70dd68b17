//! `monitor list`, and the advice of the errors about names that a program does not have.

mod advice;
mod output;
mod pasting;
mod process;

use harness::Folder;

/// A folder with the fixtures, in which `recipe` has built the file `prog`.
fn built(recipe: &str) -> Folder {
    let folder = Folder::new();
    folder.copy_in("tests/list/fixtures/*").shell(recipe);
    folder
}

const C: &str = "gcc -g -O2 mail.c other.c -o prog";
const CPP: &str = "g++ -g -O2 -std=c++17 shop.cpp -o prog";
const RUST: &str = "rustc --edition 2021 -g -O jars.rs -o prog";
const GO: &str = "go build -o prog tasks.go";
const STRIPPED_GO: &str = "go build -ldflags='-s -w' -o prog tasks.go";
