//! The stock properties, as the language loads them.

use propmon::internals::lang::{self, stock};

#[test]
fn every_file_is_embedded_with_a_summary() {
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/properties")).unwrap();
    assert_eq!(files.filter(|entry| entry.as_ref().unwrap().path().is_file()).count(), stock::all().count());
    for stock in stock::all() {
        assert!(stock.text.starts_with("# ") && stock.summary.ends_with('.'), "{}", stock.name);
    }
}

#[test]
fn every_state_is_reachable_and_a_key_can_start_again() {
    for stock in stock::all() {
        let [property] = &lang::load(stock.name).unwrap()[..] else { panic!("{} is not one property", stock.name) };
        assert_eq!(property.name, stock.name);
        assert!(!property.reachable_from(0).contains(&false), "{}", stock.name);
        let can_restart = property.states.iter().any(|state| state.is_final || state.is_fresh);
        assert!(can_restart || property.slice.is_empty(), "{}", stock.name);
    }
}

#[test]
fn every_list_is_embedded_and_all_can_be_included_together() {
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/properties/libc")).unwrap();
    assert_eq!(files.count(), stock::lists().count());
    let includes = String::from_iter(stock::lists().map(|list| format!("include \"{}\"\n", list.name)));
    lang::parse("all.prop", "all", &(includes + "on allocated(block) | fd_opened(fd) fail")).unwrap();
}

#[test]
fn an_unknown_name_gets_the_nearest_and_the_list() {
    for wrong in ["haep", "heap.prop"] {
        let message = lang::load(wrong).unwrap_err().to_string();
        assert!(message.contains("did you mean `heap`?") && message.contains("mutex, files"), "{message}");
    }
    assert!(lang::load("examples/queue").unwrap_err().to_string().contains("did you mean `examples/queue.prop`?"));
}
