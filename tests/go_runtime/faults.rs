//! Closed channels, the ends of a program, and the binaries that are refused.

use harness::{ENGINES, Folder};

use crate::{builds, fixture, line_marked, line_of};

#[test]
fn each_fault_is_reported_at_its_line() {
    for folder in fixture("faults", "") {
        for (fault, kind) in [
            ("send", "send-on-closed"),
            ("parked", "send-on-closed"),
            ("select", "send-on-closed"),
            ("close", "close-of-closed"),
            ("deadlock", "blocked-forever"),
            ("exit", "blocked-forever"),
            ("running", "blocked-forever"),
        ] {
            let ended = folder.monitor(&format!("-- ./prog {fault}"));
            let [violation] = &folder.violations()[..] else { panic!("{fault}: {ended:?}") };
            assert_eq!((ended.status, &violation["kind"]), (66, &kind.into()), "{fault}");
            assert_eq!(line_of(violation), line_marked(&folder, fault), "{fault}");
            assert_eq!(ended.output, "", "the panic has not begun to unwind");
        }
    }
}

#[test]
fn a_program_goes_on_to_recover_and_the_report_says_who_closed_first() {
    for folder in fixture("faults", "") {
        for engine in ENGINES {
            let ended = folder.monitor(&format!("--engine {engine} --on-violation continue -- ./prog close"));
            assert_eq!((ended.status, ended.output.as_str()), (66, "recovered: close of closed channel\n"));
            let channel = &folder.violations()[0]["goroutine"]["channels"][0];
            assert_eq!((&channel["type"], &channel["made_at"]["function"]), (&"int".into(), &"main.main".into()));
            assert_eq!(channel["closed_at"]["line"], line_marked(&folder, "close") - 1);
        }
    }
}

#[test]
fn other_panics_and_a_main_that_leaves_the_work_to_others_are_no_findings() {
    for folder in fixture("faults", "") {
        for argument in ["nil", "server"] {
            let ended = folder.monitor(&format!("-- ./prog {argument}"));
            assert_eq!((ended.status, folder.violations().len()), (0, 0), "{ended:?}");
        }
    }
}

#[test]
fn the_debuggers_commands_know_the_choreography() {
    for folder in fixture("faults", "") {
        let gdb = "gdb -nx -batch -ex \"monitor status choreography\" -ex \"monitor instances\"";
        let ended = folder.monitor(&format!("--gdb '{gdb}' -- ./prog send"));
        let events = folder.events();
        assert!(events > 1, "{ended:?}");
        ended.expect(66, &[&format!("choreography: violated, {events} events"), "a choreography has no instances"]);
    }
}

#[test]
fn the_debugger_gets_the_goroutine_before_it_panics() {
    for folder in fixture("faults", "") {
        let ended = folder.monitor("--gdb 'gdb -nx -batch -ex bt' -- ./prog send");
        let frame = format!("main.go:{}", line_marked(&folder, "send"));
        let shown = ended.output + &ended.errors;
        assert!(shown.lines().any(|line| line.starts_with('#') && line.ends_with(&frame)), "{shown}");
    }
}

#[test]
fn a_newer_release_is_checked_if_its_runtime_can_be_read() {
    for folder in fixture("faults", "-ldflags='-s -w'") {
        folder.shell(r"perl -0777 -pi -e 's/(Go buildinf:.{19})go1\.\d\d/${1}go1.99/s' prog");
        folder.monitor("-- ./prog exit").expect(66, &["blocked-forever"]);

        for (edit, reason) in [
            ("s/dataqsiz/datasize/g", "no field `dataqsiz`"),
            (r"s/runtime\.chansend1/runtime.chansendX/g", "no runtime.chansend1"),
            ("s/gofunc/gofunk/g", "unknown format"),
            (r"s/[\xf0\xf1](\xff\xff\xff\0\0\x01\x08)/\xf2$1/g", "unknown format"),
            ("s/go1.99/go1.18/", "needs Go 1.19"),
        ] {
            folder.shell(&format!("perl -0777 -pe '{edit}' prog >edited; chmod +x edited"));
            let ended = folder.monitor("-- ./edited nil");
            assert_eq!(ended.expect(125, &["built by go1.", reason]).output, "");
        }
    }
}

#[test]
fn a_program_in_another_language_is_asked_for_a_property() {
    let ended = Folder::new().monitor("-- echo started");
    assert_eq!((ended.status, ended.output.as_str()), (125, ""));
    assert!(ended.errors.contains("--prop") && ended.errors.contains("heap"), "{ended:?}");
}

#[test]
fn the_example_leaks_unless_it_is_fixed() {
    for folder in builds("examples/go-service", "") {
        assert_eq!(folder.monitor("-- ./prog -requests 8 -fixed").status, 0);
        let mut service = folder.start(&["./prog"]);
        service.await_output("timed out");
        let ended = folder.attach(&service, "").finish();
        assert_eq!((ended.status, &folder.violations()[0]["goroutine"]["role"]), (66, &"lookup".into()));
    }
}
