//! Loading properties.

use harness::Folder;
use propmon::{Checker, Error, Output, Property, Report};

use crate::queue;

const ANY: &str = "state any { transition { event f() success any } }";

#[test]
fn a_property_is_named_by_its_caller_its_file_or_its_block() {
    assert_eq!(Property::parse("mine", ANY).unwrap().names(), ["mine"]);
    assert_eq!(queue().names(), ["queue"]);
    assert_eq!(Property::stock("mutex").unwrap().names(), ["mutex"]);
    let blocks = format!("property one {{ {ANY} }} property two {{ {ANY} }}");
    assert_eq!(Property::parse("mine", &blocks).unwrap().names(), ["one", "two"]);
}

#[test]
fn what_cannot_be_loaded_is_an_error_that_says_why() {
    let folder = Folder::with(&[("binary.prop", "\0")]);
    for (loaded, words) in [
        (Property::parse("typo", "state a { transition { event f() success b } }"), "typo.prop:1"),
        (Property::parse("a/b", ANY), "cannot name a property"),
        (Property::stock("hep"), "no stock property `hep`"),
        (Property::from_file(folder.path("absent.prop")), "absent.prop"),
        (Property::from_file(folder.path("binary.prop")), "it is binary"),
        (Property::from_file("heap"), "./heap"),
        (Property::from_file("-"), "./-"),
    ] {
        let error = loaded.unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn a_checker_needs_properties_with_different_names() {
    assert!(Checker::new([]).unwrap_err().to_string().contains("at least one property"));
    assert!(Checker::new([&queue(), &queue()]).unwrap_err().to_string().contains("both have a property `queue`"));
}

#[test]
fn properties_and_results_can_be_shared_between_threads() {
    fn is_shareable<T: Send + Sync + Clone + std::fmt::Debug>() {}
    is_shareable::<(Property, Report, Output, Error, propmon::Event, propmon::Command)>();
    let _: Box<dyn std::error::Error + Send + Sync> = Property::stock("").unwrap_err().into();
}
