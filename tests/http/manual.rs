//! Runs the manual's examples.

use crate::rig::{servers, web};
use std::process::Command;

fn run(heading: &str) -> (quorate::testing::LocalCluster, String) {
    let section = include_str!("../../docs/http.md").split_once(heading).unwrap().1;
    let script = section.split_once("```sh\n").unwrap().1.split_once("```").unwrap().0;
    let local = servers(1);
    let mut shell = Command::new("sh");
    let output = shell.args(["-ec", script]).env("Q", web(&local, 0).url("")).env("no_proxy", "*").output().unwrap();
    assert!(output.status.success(), "{output:?}");
    (local, String::from_utf8(output.stdout).unwrap())
}

#[test]
fn a_service_registers_with_curl() {
    let (local, output) = run("### Registering a service");
    assert!(output.contains(r#"{"key":"services/web/a","value":"10.0.0.5:8080""#), "{output}");
    assert_eq!(local.cluster(0).list("services/").wait().unwrap(), []);
}

#[test]
fn a_lock_is_taken_with_curl() {
    let (local, _) = run("### Working under a lock");
    assert_eq!(*local.cluster(0).get("reports/last").wait().unwrap().unwrap().value, *b"done");
    assert_eq!(local.cluster(0).state().locks().count(), 0);
}
