//! Lets one name for a parameter serve in all the implementations of a method, though each may call it otherwise.

use std::collections::{BTreeMap, BTreeSet};

use crate::target::symbols::Site;

/// Gives each of `sites`, which implement one method, the names that the others have for its parameters. Those of the
/// function `named`, which the property names, hold everywhere. Any other name is shared only if it has the same position
/// wherever it occurs.
pub fn share_parameter_names<'a>(sites: impl IntoIterator<Item = &'a mut Site>, named: Option<&str>) {
    let sites = Vec::from_iter(sites);
    let own = sites.iter().find(|site| site.described && Some(site.function.as_str()) == named);
    let declared = Vec::from_iter(own.iter().flat_map(|site| &site.parameters).map(|(name, _)| name.clone()));
    // Debug information may omit a parameter, so positions are compared only between lists of the same length.
    let mut positions = BTreeMap::<(usize, String), BTreeSet<usize>>::new();
    for site in &sites {
        for (position, (name, _)) in site.parameters.iter().enumerate() {
            // Rust marks a parameter that is not used with an underscore.
            for name in [name.as_str(), name.trim_start_matches('_')].into_iter().filter(|name| !name.is_empty()) {
                positions.entry((site.parameters.len(), name.to_owned())).or_default().insert(position);
            }
        }
    }
    for site in sites {
        let count = site.parameters.len();
        if declared.len() == count {
            site.parameter_aliases.extend(declared.iter().cloned().zip(0..));
        }
        for ((_, name), found) in positions.iter().filter(|((length, _), found)| *length == count && found.len() == 1) {
            if site.parameter(name).is_none() {
                site.parameter_aliases.extend(found.iter().map(|&position| (name.clone(), position)));
            }
        }
    }
}
