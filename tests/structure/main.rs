//! The tree under `src/` keeps the shape that `docs/architecture.md` describes.
//!
//! `parse` reads the modules, `tree` resolves their paths, `rules` has the rules, and `made_up` tests those three.

mod made_up;
mod parse;
mod rules;
mod tree;

use std::path::Path;
use std::sync::LazyLock;

use crate::tree::Tree;

static TREE: LazyLock<Tree> = LazyLock::new(|| Tree::read(Path::new(env!("CARGO_MANIFEST_DIR"))));

#[track_caller]
fn assert_none(offenders: Vec<String>) {
    assert!(offenders.is_empty(), "\n{}\n", offenders.join("\n"));
}

#[test]
fn a_layer_imports_only_from_the_layers_below_it() {
    assert_none(rules::layers(&TREE, include_str!("../../docs/architecture.md")));
}

#[test]
fn the_parts_of_a_layer_form_no_import_cycle() {
    assert_none(rules::cycles(&TREE));
}

#[test]
fn no_folder_has_more_than_16_entries() {
    assert_none(rules::crowded_folders(&TREE, 16));
}

#[test]
fn no_type_has_methods_in_more_than_5_files() {
    assert_none(rules::scattered_types(&TREE, 5));
}

#[test]
fn only_arch_and_probe_import_iced_x86() {
    assert_none(rules::users_of_crate(&TREE, "iced_x86", &["target::arch", "target::probe"]));
}

#[test]
fn only_cli_and_output_write_to_stderr() {
    assert_none(rules::users_of_stderr(&TREE, &["cli", "output"]));
}

#[test]
fn only_target_names_the_registers_of_x86_64() {
    let registers = [
        "rax", "rbx", "rcx", "rdx", "rsi", "rdi", "rbp", "rsp", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15",
        "rip", "orig_rax", "eflags", "cs", "fs_base", "gs_base", "mxcsr", "xmm0",
    ];
    assert_none(rules::users_of_names(&TREE, &registers, "target"));
}
