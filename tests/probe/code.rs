//! Machine code to test with, from ELF files.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::path::Path;

use harness::Folder;
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};
use propmon::internals::base::address::{Address, FileAddress, LoadBias};
use propmon::internals::target::probe::{Body, instruction_length};

/// The functions and labels of a shared library, at their run-time addresses.
pub struct Library {
    bodies: BTreeMap<String, Body>,
    labels: BTreeMap<String, Address>,
}

impl Library {
    /// Compiles the fixture `source` with gcc's `flags`, and loads a copy of it that no other test uses.
    pub fn load(source: &str, flags: &[&str]) -> Self {
        let folder = Folder::new();
        let flags = format!("-shared -fPIC -nostdlib {}", flags.join(" "));
        folder.compile(&format!("tests/probe/{source}"), "fixture.so", &flags);
        let path = folder.path("fixture.so");
        let name = CString::new(path.to_str().unwrap()).unwrap();
        // SAFETY: the fixtures have no constructors. A handle points at a link map, which starts with the load bias.
        let bias = unsafe { *libc::dlopen(name.as_ptr(), libc::RTLD_NOW).cast::<u64>().as_ref().unwrap() };
        Self::read(&path, LoadBias::new(bias))
    }

    pub fn hazards() -> Self {
        Self::load("hazards.S", &[])
    }

    /// Reads the library at `path`, as if it were loaded with the load bias `bias`.
    pub fn read(path: &Path, bias: LoadBias) -> Self {
        let data = std::fs::read(path).unwrap();
        let file = object::File::parse(&*data).unwrap();
        let symbols: Vec<_> = file.symbols().chain(file.dynamic_symbols()).filter(|it| it.address() != 0).collect();
        let by_address: BTreeMap<_, _> = symbols.iter().map(|symbol| (symbol.address(), symbol)).collect();
        let functions = symbols.iter().filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.size() > 0);
        let distinct: BTreeMap<_, _> = functions.map(|symbol| (symbol.address(), symbol)).collect();
        let bodies = distinct.into_iter().map(|(start, symbol)| {
            let section = file.section_by_index(symbol.section_index().unwrap()).unwrap();
            let end = start + symbol.size();
            let next = by_address.range(end..).next().map_or(u64::MAX, |(&address, _)| address);
            let limit = (end + 32).min(next).min(section.address() + section.size());
            let code = section.data_range(start, limit - start).unwrap().unwrap().to_vec();
            (
                symbol.name().unwrap().to_owned(),
                Body {
                    address: bias.to_process(FileAddress::new(start)),
                    code,
                    length: symbol.size() as usize,
                    is_function: true,
                    ..Body::default()
                },
            )
        });
        let labels = symbols
            .iter()
            .map(|symbol| (symbol.name().unwrap().to_owned(), bias.to_process(FileAddress::new(symbol.address()))));
        Self { bodies: bodies.collect(), labels: labels.collect() }
    }

    /// The function that a label of the form `FUNCTION` or `FUNCTION.WHAT` belongs to.
    pub fn body(&self, label: &str) -> &Body {
        &self.bodies[label.split('.').next().unwrap()]
    }

    pub fn bodies(&self) -> impl Iterator<Item = &Body> {
        self.bodies.values()
    }

    pub fn at(&self, label: &str) -> Address {
        self.labels[label]
    }

    pub fn call(&self, label: &str, first: u64, second: u64) -> u64 {
        call(self.body(label).address, [first, second, 0])
    }
}

pub fn call(function: Address, [first, second, third]: [u64; 3]) -> u64 {
    // SAFETY: tests pass the addresses of System V functions, and arguments that suit them.
    unsafe { std::mem::transmute::<u64, extern "C" fn(u64, u64, u64) -> u64>(function.get())(first, second, third) }
}

pub fn instruction_starts(body: &Body) -> Vec<Address> {
    let next =
        |&offset: &usize| Some(offset + instruction_length(&body.code[offset..])?).filter(|&it| it < body.length);
    std::iter::successors(Some(0), next).map(|offset| body.address + offset as u64).collect()
}
