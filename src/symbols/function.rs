//! Finds the sites of a function name, so that each source-level call passes exactly one.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::Result;
use iced_x86::FlowControl;

use super::dwarf::Die;
use super::names::{Pattern, Role, split_suffix};
use super::table::{Kind, Symbol};
use super::{Convention, Definition, Module, Object, Place, Site, SiteKind};

pub const FUNCTIONS: [gimli::DwTag; 1] = [gimli::DW_TAG_subprogram];

/// How many positions are reported as optimised out where the number of parameters is unknown.
const LOST_PARAMETERS: usize = 16;

/// A body of the function, out of line or inlined, that may only pass the call on to another.
struct Body<'a> {
    symbols: Vec<String>,
    entry: Option<u64>,
    die: Option<Die<'a>>,
    ranges: Vec<Range<u64>>,
}

/// Whether two symbols are variants of one C++ constructor or destructor, the first of which may hand over to the
/// second: deleting (`D0`), complete (`C1`, `D1`), base (`C2`, `D2`) and unified (`C4`, `D4`).
fn is_outer_variant(outer: &str, inner: &str) -> bool {
    let (outer, inner) = (split_suffix(outer).0.as_bytes(), split_suffix(inner).0.as_bytes());
    let Some(at) = outer.iter().zip(inner).position(|(a, b)| a != b).filter(|&at| at > 0) else { return false };
    matches!(outer[at - 1], b'C' | b'D')
        && outer[at] < inner[at]
        && inner[at] <= b'4'
        && outer[at + 1..] == inner[at + 1..]
}

impl Module {
    pub(super) fn find_function(&self, name: &str) -> Result<Definition> {
        let pattern = Pattern::new(name);
        let dies = self.debug_info()?.map(|info| info.find(&FUNCTIONS, pattern.key(), |die| die.is_named(&pattern)));
        let dies = dies.transpose()?.unwrap_or_default();
        let is_named = |symbol: &&Symbol| symbol.is_function() && pattern.matches_symbol(symbol.raw_name());
        let symbols: Vec<_> =
            self.table().symbols.iter().filter(is_named).filter(|it| self.go_function(it.address).is_none()).collect();

        let (entries, resolvers) = self.entries(&pattern, &symbols, &dies)?;
        let mut bodies = Vec::new();
        for entry in entries {
            let symbols = self.table().functions_at(entry).map(|symbol| symbol.name().to_owned()).collect();
            let ranges = Vec::from_iter(self.table().function_around(entry).map(Symbol::range));
            bodies.push(Body { symbols, entry: Some(entry), die: self.function_starting_at(entry)?, ranges });
        }
        for copy in dies.iter().filter(|die| die.tag() == gimli::DW_TAG_inlined_subroutine) {
            if copy.is_linked()? && !self.wraps_import(copy)? {
                let symbols = Vec::from_iter(copy.linkage_name()?);
                bodies.push(Body { symbols, entry: None, die: Some(copy.clone()), ranges: copy.ranges()? });
            }
        }
        self.remove_forwarders(&mut bodies, name)?;

        let mut definition = Definition { exported: self.exports(name), ..Definition::default() };
        let resolver =
            |&address: &u64| Site { function: name.to_owned(), ..self.bare_site(address, SiteKind::Resolver) };
        definition.sites.extend(resolvers.iter().map(resolver));
        let mut copies = BTreeMap::<_, Vec<_>>::new();
        for body in bodies {
            match (body.entry, body.die) {
                (Some(entry), _) => {
                    let mut site = self.entry_site(entry, self.codeless_definition(entry, &dies)?)?;
                    if site.convention == Convention::SystemV
                        && !pattern.matches(&site.function)
                        && !name.starts_with("_Z")
                    {
                        // It was found through an alias, as `malloc` finds `__libc_malloc`.
                        site.function = name.to_owned();
                    }
                    definition.sites.push(site);
                    definition.folded_with.extend(self.folded_with(entry, &pattern, &dies)?);
                }
                (None, Some(copy)) => copies.entry((copy.outermost()?.id, copy.origin()?.id)).or_default().push(copy),
                (None, None) => {}
            }
        }
        for copies in copies.values() {
            definition.sites.extend(self.inlined_sites(copies)?);
        }
        if self.debug_info()?.is_none() {
            definition.sites.extend(self.stripped_go_copies(&pattern));
        }
        definition.sites.sort_by_key(|site| site.address);
        definition.folded_with.sort();
        definition.folded_with.dedup();
        Ok(definition)
    }

    /// The addresses of the out-of-line bodies, and those of the resolvers.
    fn entries(&self, pattern: &Pattern, symbols: &[&Symbol], dies: &[Die]) -> Result<(BTreeSet<u64>, BTreeSet<u64>)> {
        let role = |symbol: &Symbol| split_suffix(symbol.name()).1;
        // `target_clones` names every version after the function, so there is no need to ask its resolver.
        let has_versions = symbols.iter().any(|symbol| role(symbol) == Role::Resolver);
        let is_body = |symbol: &Symbol| role(symbol) < Role::Other || role(symbol) == Role::Other && has_versions;
        let indirect = symbols.iter().filter(|symbol| symbol.kind == Kind::Indirect && !has_versions);
        let mut entries: BTreeSet<_> =
            symbols.iter().filter(|symbol| is_body(symbol)).map(|symbol| symbol.address).collect();
        for function in dies.iter().filter(|die| die.tag() == gimli::DW_TAG_subprogram) {
            entries.extend(function.entry_address()?.filter(|&entry| self.go_function(entry).is_none()));
        }
        entries.retain(|&entry| {
            let is_piece = |symbol: &Symbol| matches!(role(symbol), Role::Part | Role::Cold | Role::Resolver);
            let mut here = self.table().functions_at(entry).peekable();
            let is_whole = here.peek().is_none() || here.any(|symbol| !is_piece(symbol));
            is_whole
                && self.bytes(entry).is_some()
                && !self.table().functions_at(entry).any(|it| it.kind == Kind::Indirect)
        });

        let go: Vec<_> = self
            .go()
            .iter()
            .flat_map(|table| table.functions())
            .filter(|it| pattern.matches_go(it.raw_name()))
            .collect();
        let only_wrappers = go.iter().all(|function| {
            function.is_wrapper() && function.inlined_copies(|name| pattern.matches_go(name)).is_empty()
        });
        entries.extend(
            go.iter().filter(|function| only_wrappers || !function.is_wrapper()).map(|function| function.entry),
        );
        Ok((entries, indirect.map(|symbol| symbol.address).collect()))
    }

    /// `_FORTIFY_SOURCE` and `gnu_inline` put a function in a header that has the name of a library's and calls that.
    fn wraps_import(&self, copy: &Die) -> Result<bool> {
        let name = copy.qualified_name()?;
        if name.contains("::") || self.go().is_some() && name.contains('.') {
            return Ok(false);
        }
        let has_c_linkage =
            copy.inherited_flag(gimli::DW_AT_external)? && !copy.linkage_name()?.is_some_and(|it| it.starts_with("_Z"));
        let is_in_system_header = copy.declared_in()?.is_some_and(|file| file.contains("/usr/include/"));
        if !is_in_system_header && !has_c_linkage {
            return Ok(false);
        }
        Ok(is_in_system_header && has_c_linkage || self.imports(&name) || self.imports(&format!("__{name}_chk")))
    }

    fn remove_forwarders(&self, bodies: &mut Vec<Body>, name: &str) -> Result<()> {
        let is_destructor = name.contains("::~");
        let deletes = |body: &Body| is_destructor && body.symbols.iter().any(|it| split_suffix(it).0.ends_with("D0Ev"));
        bodies.retain(|body| !deletes(body));
        if !bodies.iter().flat_map(|body| &body.symbols).any(|it| {
            it.starts_with("_Z") && (it.contains("C1") || it.contains("D1") || it.contains("C4") || it.contains("D4"))
        }) {
            return Ok(());
        }
        let by_entry: BTreeMap<_, _> = bodies.iter().filter_map(|body| Some((body.entry?, body))).collect();
        let mut by_parent = BTreeMap::<_, Vec<_>>::new();
        for body in bodies.iter().filter(|body| body.entry.is_none()) {
            // An inlined copy of GCC's carries the name of the unified variant, whichever it is.
            if let Some(parent) =
                body.die.as_ref().filter(|die| !die.unit.is_from_gcc()).map(Die::parent).transpose()?.flatten()
            {
                by_parent.entry(parent.id).or_default().push(body);
            }
        }
        let forwards = |outer: &Body| {
            let instructions = outer.ranges.iter().flat_map(|range| self.instructions(range.clone()));
            let calls = instructions
                .filter(|it| matches!(it.flow_control(), FlowControl::Call | FlowControl::UnconditionalBranch));
            let called = calls
                .filter_map(|call| by_entry.get(&call.near_branch_target()))
                .filter(|inner| inner.entry != outer.entry);
            let inlined = outer.die.iter().filter_map(|die| by_parent.get(&die.id)).flatten();
            called.chain(inlined).any(|inner| {
                outer.symbols.iter().any(|outer| inner.symbols.iter().any(|inner| is_outer_variant(outer, inner)))
                    && !outer.symbols.iter().any(|symbol| inner.symbols.contains(symbol))
            })
        };
        let mut forwarding = bodies.iter().map(forwards).collect::<Vec<_>>().into_iter();
        bodies.retain(|_| forwarding.next() == Some(false));
        Ok(())
    }

    /// Go's runtime keeps the inlined calls for its tracebacks, but not their arguments.
    fn stripped_go_copies(&self, pattern: &Pattern) -> Vec<Site> {
        let functions = self.go().into_iter().flat_map(|table| table.functions());
        let copies = functions.flat_map(|function| function.inlined_copies(|name| pattern.matches_go(name)));
        let site = |(function, ranges): (String, Vec<Range<u64>>)| {
            let site = self.bare_site(ranges.first()?.start, SiteKind::Inlined);
            Some(Site { function, loops_from: ranges, ..site.with_lost_parameters() })
        };
        copies.filter_map(site).collect()
    }
}

impl Site {
    /// For code that does not follow the calling convention and is not described: no position holds a known value.
    pub(super) fn with_lost_parameters(self) -> Site {
        let lost = (String::new(), Object { place: Place::OptimisedOut, type_id: None });
        Site { described: true, parameters: vec![lost; LOST_PARAMETERS], ..self }
    }
}
