//! Fuzzes the readers of ELF files, with their symbols, static probes, DWARF and call frame information. Any answer or
//! error will do; only a panic is a failure.

#![no_main]

use std::rc::Rc;

use propmon::internals::base::address::LoadBias;
use propmon::internals::target::symbols::{Module, Object, Site, unwind};

fn examine_object(module: &Module, object: &Object) {
    if let Some(id) = object.type_id {
        _ = module.describe(id);
    }
}

fn examine_site(module: &Rc<Module>, site: &Site) {
    for (_, object) in site.parameters.iter().chain(&site.locals) {
        examine_object(module, object);
    }
    _ = module.source_frames(site.address);
    _ = module.frame_is_empty(site.address);
    unwind(&[site.address.get(); 17], &|_| Some((module.clone(), LoadBias::ZERO)), &|address| Some(address.get() ^ 1));
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(module) = Module::from_bytes(bytes.to_vec(), "fuzz").map(Rc::new) else { return };
    _ = module.extents();
    _ = module.soname();
    _ = module.span();
    _ = module.plt_resolver_slot();
    for name in module.function_names().iter().take(24) {
        for site in module.function(name).iter().flat_map(|definition| &definition.sites) {
            examine_site(&module, site);
        }
    }
    for name in module.global_names().iter().take(24) {
        _ = module.enumerator(name, None);
        if let Ok(Some(object)) = module.global(name, None) {
            examine_object(&module, &object);
        }
    }
    for name in module.static_probe_names().iter().take(24) {
        let (provider, name) = name.split_once(':').unwrap_or_default();
        _ = module.static_probe(provider, name);
    }
    for file in module.source_files().iter().take(2) {
        for site in module.line(file, 20).iter().flatten() {
            examine_site(&module, site);
        }
    }
});
