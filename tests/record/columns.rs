//! A CSV header's names decide which value is which.

use harness::{Ended, Folder};

use crate::replay;

const WITHIN_LIMIT: &str = "state open {
  transition { event transfer(amount, limit) { return amount <= limit } success open failure over }
}
state over non-accepting";

/// Replays `trace` under `property`, and returns the folder with the report as well.
fn check_with_report(property: &str, trace: &str) -> (Folder, Ended) {
    let folder = Folder::new();
    folder.write("rule.prop", property).write("trace.csv", trace);
    let ended = replay(&folder, "--prop rule.prop trace.csv");
    (folder, ended)
}

fn check(property: &str, trace: &str) -> Ended {
    let (_, ended) = check_with_report(property, trace);
    ended
}

#[test]
fn values_go_by_name_however_the_header_is_written() {
    for trace in [
        "event,limit,amount\ntransfer,9,1\nother,,\ntransfer,1,9",
        "\"Event\"; LIMIT ;note;Amount\ntransfer;9;;1\nother\ntransfer;1;x;9",
        "limit,name,event,amount\n9,x,transfer,1\n,,other,\n1,y,transfer,9",
        ",amount,limit,function\n0,1,9,transfer\n1,,,other\n2,9,1,transfer",
        "operation,limit,amount\ntransfer,9,1\nother\ntransfer,1,9",
        "Transfers of March\n,,\ntime,event,limit,amount\n1,transfer,9,1\n2,other\n3,transfer,1,9",
        "event,limit,amount\ntransfer,9,1\nother\namount,event,limit\n9,transfer,1",
        "event,limit,amount\ntransfer,9,1\nother\nevent,arg1,arg2\ntransfer,9,1",
        "transfer,1,9\nnote,limit\ntransfer,9,1",
    ] {
        let (folder, ended) = check_with_report(WITHIN_LIMIT, trace);
        assert_eq!((ended.status, folder.events()), (1, 2), "{trace}\n{}", ended.errors);
        assert_eq!(folder.report()["violations"][0]["event_index"], 3, "{trace}");
    }
}

#[test]
fn a_header_that_names_no_parameter_leaves_the_values_in_order() {
    check(WITHIN_LIMIT, "event,arg1,arg2\ntransfer,1,9").expect(0, &["names no parameter", "satisfied"]);
}

#[test]
fn a_misspelt_parameter_is_not_taken_from_another_column() {
    let rule = "on get(staus) [staus == 500] fail";
    check(rule, "event,size,status\nget,1,500").expect(2, &["no column `staus`; did you mean `status`?"]);
    check(rule, "event,status,size\nget,200,500").expect(0, &["satisfied (0 events)", "no rule applied"]);
}

#[test]
fn no_other_column_stands_in_for_a_missing_value() {
    for trace in [
        "event,amount,fee\ntransfer,1,9",
        "event,amount,limit\ntransfer,1,",
        "event,amount,limit\ntransfer,1",
        "time,event,arg1,arg2\n0,transfer,1,9",
        "event,a,b,c\ntransfer,,1,9",
    ] {
        check(WITHIN_LIMIT, trace).expect(2, &["unchecked", "has no value for"]);
    }
    let two_cases = WITHIN_LIMIT.replace("amount", "n").replace("limit", "N");
    check(&two_cases, "event,N,n\ntransfer,1,9").expect(1, &[]);
    check(&two_cases, "event,N\ntransfer,1").expect(2, &["has no value for `n`"]);
}

#[test]
fn two_columns_of_one_name_are_refused() {
    check(WITHIN_LIMIT, "event,limit,amount,limit\ntransfer,9,5,1").expect(2, &["more than one column for `limit`"]);
}

#[test]
fn a_column_can_hold_an_expression() {
    let property = WITHIN_LIMIT.replace("<= limit", "<= account->limit");
    check(&property, "event,account->limit,amount\ntransfer,1,9").expect(1, &[]);
}

#[test]
fn a_wildcard_does_not_take_the_header_for_an_event() {
    for header in ["event,limit,amount", "operation,limit,amount"] {
        let trace = format!("{header}\ntransfer,9,1\ntransfer,1,9");
        let (folder, ended) = check_with_report("on *(amount, limit) [amount <= limit] else fail \"{amount}\"", &trace);
        ended.expect(1, &["monitor: 9\n"]);
        assert_eq!((folder.events(), folder.violations().len()), (2, 1), "{trace}");
    }
}
