//! Lists the methods of Go's interfaces, which a rule can name to cover their implementations.

use super::{ListedSignature, ListedValue, Search};
use crate::target::symbols::go::{Interface, Method, MethodSets};
use crate::target::symbols::names::split_outside;

/// The name and the signature of each matching method for which the program has the code of some implementation.
pub fn methods(search: &Search) -> Vec<(String, ListedSignature)> {
    let Some(table) = search.module.go() else { return Vec::new() };
    let types = MethodSets::new(table);
    let method_sets = Vec::from_iter(types.all().map(|type_| (type_, types.methods(type_))));
    let mut listed = Vec::new();
    for interface in types.all().filter_map(|type_| types.interface(type_)) {
        let name_of = |method: &Method| format!("{}.{}", interface.name, String::from_utf8_lossy(method.name));
        let is_wanted = |method: &&Method| search.filter.select_go(name_of(method).as_bytes()).is_some();
        let wanted = Vec::from_iter(interface.methods.iter().filter(is_wanted));
        if wanted.is_empty() {
            continue;
        }
        let implements = |own: &[Method]| interface.methods.iter().all(|method| own.contains(method));
        let implementers = Vec::from_iter(method_sets.iter().filter(|(_, own)| implements(own)));
        for method in wanted {
            if implementers.iter().any(|(type_, _)| types.is_linked(*type_, method)) {
                let written = types.signature(method).and_then(|text| signature(&interface, &text));
                listed.push((name_of(method), written.unwrap_or_default()));
            }
        }
    }
    listed
}

/// The signature of a method of `interface`, from the name of its type: `func([]uint8) (int, error)`.
fn signature(interface: &Interface, text: &str) -> Option<ListedSignature> {
    // The arrow of a channel's type would count as a bracket.
    let lists = text.strip_prefix("func")?.replace("<-", "←");
    let parameters = *split_outside(&lists, " ").first()?;
    let value = |type_name: &str| ListedValue { name: String::new(), type_name: type_name.replace('←', "<-") };
    let values = |list: &str| {
        let inside = list.strip_prefix('(').and_then(|list| list.strip_suffix(')')).unwrap_or(list);
        Vec::from_iter(split_outside(inside, ", ").into_iter().filter(|name| !name.is_empty()).map(value))
    };
    Some(ListedSignature {
        debug_information: true,
        parameters: [vec![value(&interface.name)], values(parameters)].concat(),
        variadic: false,
        results: values(lists[parameters.len()..].trim_start()),
    })
}
