//! The frame rules that are derived from machine code equal those of the call frame information, at every call.

use std::ops::Range;
use std::path::Path;

use propmon::internals::base::address::FileAddress;
use propmon::internals::target::arch::decode;
use propmon::internals::target::symbols::{ExtentKind, Knowledge, Module, infer_frame_rules, unwind_table};

use crate::build::{Program, open};

/// The numbers of calls, by how the derived rule compares with the compiler's.
#[derive(Debug, Default)]
struct Tally {
    agreeing: usize,
    outermost: usize,
    wrong: Vec<FileAddress>,
}

impl Tally {
    /// Analyses the code of `module` in `range`, and counts its calls.
    fn add(&mut self, module: &Module, range: Range<FileAddress>, knowledge: Knowledge) {
        let derived = infer_frame_rules(module, range.clone(), knowledge);
        let table = unwind_table(module, range.clone());
        let code = decode(module.bytes(range.start).unwrap(), range.start).take_while(|it| it.end() <= range.end);
        for call in code.filter(|it| it.is_direct_call() || it.is_indirect_call()) {
            let address = call.end() - 1;
            let truth = table[table.partition_point(|row| row.start <= address) - 1].rule;
            let span = derived.get(derived.partition_point(|(span, _)| span.end <= address));
            match (span.filter(|(span, _)| span.contains(&address)).map(|(_, rule)| *rule), truth) {
                (None, _) => self.outermost += 1,
                (Some(rule), _) if rule == truth => self.agreeing += 1,
                _ => self.wrong.push(address),
            }
        }
    }

    fn total(&self) -> usize {
        self.agreeing + self.outermost + self.wrong.len()
    }
}

/// Compares the rules for the file at `path`, first with the bounds of its functions and then without. Asserts that at
/// least `least_percent` of the calls agree, and that at most one in 2,000 is wrong.
fn check(path: &Path, least_percent: usize) {
    /// The size of the pieces that are analysed without bounds.
    const PIECE: u64 = 4 << 20;
    let module = open(path).unwrap();
    let text = module.section(".text").unwrap();
    let mut extents = module.extents();
    extents.retain(|extent| text.contains(&extent.range.start));
    let mut bounded = Tally::default();
    for function in extents.iter().filter(|extent| extent.kind == ExtentKind::Function) {
        bounded.add(&module, function.range.clone(), Knowledge::OneFunction);
    }
    let mut unbounded = Tally::default();
    for piece in extents.chunk_by(|one, next| one.range.start.align_down(PIECE) == next.range.start.align_down(PIECE)) {
        unbounded.add(&module, piece[0].range.start..piece[piece.len() - 1].range.end, Knowledge::Nothing);
    }
    for tally in [&bounded, &unbounded] {
        let Tally { agreeing, outermost, wrong } = tally;
        println!("{agreeing} agree, {outermost} outermost, {} wrong: {wrong:x?}", wrong.len());
    }
    for tally in [bounded, unbounded] {
        assert!(tally.agreeing > 0 && 100 * tally.agreeing >= least_percent * tally.total());
        assert!(2000 * tally.wrong.len() <= tally.total());
    }
}

#[test]
fn in_c_from_each_compiler() {
    for compiler in ["gcc -O0", "gcc -O2", "gcc -Os -fstack-protector-all", "clang -O2 -fno-omit-frame-pointer"] {
        check(&Program::build(&format!("{compiler} optimised.c -o prog")).path(), 80);
    }
}

#[test]
fn in_the_c_library() {
    check(&Program::build("ln -s $(gcc -print-file-name=libc.so.6) prog").path(), 80);
}

#[test]
fn in_the_cpp_library() {
    // Only the unwinder leads to the code that runs destructors during an exception, so that code gets no rules.
    check(&Program::build("ln -s $(gcc -print-file-name=libstdc++.so.6) prog").path(), 60);
}

#[test]
#[ignore = "analyses 20 MB of code twice"]
fn in_the_compiler() {
    check(&Program::build("ln -s $(gcc -print-prog-name=cc1) prog").path(), 80);
}
