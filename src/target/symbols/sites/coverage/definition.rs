//! Joins the sites of the several functions that one name covers.

use std::collections::HashSet;

use crate::target::symbols::{Definition, merged_code};

impl Definition {
    /// Adds the functions of `other`, which is from the same module.
    pub fn merge(&mut self, other: Definition) {
        self.sites.extend(other.sites);
        self.exported |= other.exported;
        self.folded_with.extend(other.folded_with);
        self.folded_functions.extend(other.folded_functions);
        self.split_parts.extend(other.split_parts);
        self.virtual_methods.extend(other.virtual_methods);
    }

    /// Keeps the first of the sites that are the same call.
    pub fn remove_repeated_sites(&mut self) {
        let mut seen = HashSet::new();
        self.sites.retain(|site| seen.insert(site.identity()));
    }

    /// Puts the obstacle of identical code only on the functions that were merged. A method may have hundreds of
    /// implementations, of which a trivial one that never runs must not stop the check.
    pub(super) fn confine_folding(&mut self) {
        for site in &mut self.sites {
            if let Some(other) = self.folded_functions.get(&site.function) {
                site.obstacle = Some(merged_code(&site.function, other));
            }
        }
        self.folded_with.clear();
    }
}
