//! Runs the manual's commands. `deployment` runs that page's servers, and `tests/http` the longer scripts for curl.

use crate::defaults::with_default_ports;
use crate::harness::{Process, command, tell};
use crate::rig::{CLI, Cli, Server, assert_mentions, single};
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

fn read(file: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(file)).unwrap()
}

/// A page's first block of code that has these words. Of a session at a console, it gives only the commands.
#[track_caller]
fn block(page: &str, words: &str) -> String {
    let text = read(page);
    let found = text.split("```").skip(1).step_by(2).find(|block| block.contains(words)).expect(words);
    match found.split_once('\n').unwrap() {
        ("console", code) => code.split_inclusive('\n').filter_map(|line| line.strip_prefix("$ ")).collect(),
        (_, code) => code.into(),
    }
}

/// A shell in a folder, with the binaries installed.
struct Terminal<'a> {
    folder: &'a Path,
    /// Empty for the default ports.
    servers: String,
}

impl<'a> Terminal<'a> {
    fn new(folder: &'a Path) -> Self {
        Self { folder, servers: String::new() }
    }

    fn spawn(&self, script: &str) -> Process {
        let mut shell = command("sh");
        shell.args(["-ec", &format!("PATH=$0:$PATH\n{script}")]).arg(Path::new(CLI).parent().unwrap());
        shell.env("QUORATE_SERVERS", &self.servers).env("Q", "http://127.0.0.1:4847");
        // A busy machine then causes few elections.
        shell.env("QUORATE_CLUSTER_FAULT_DETECTION_TIMEOUT", "5s").env("QUORATE_CLUSTER_DISK_STALL_TIMEOUT", "30s");
        Process::spawn(shell.current_dir(self.folder))
    }

    /// For one command that does not end by itself.
    fn start(&self, line: &str) -> Process {
        self.spawn(&format!("exec {line}"))
    }

    #[track_caller]
    fn run(&self, script: &str) -> String {
        let mut process = self.spawn(script);
        process.ends(0, &[]);
        process.text()
    }
}

#[test]
fn the_commands_for_a_dev_cluster_work() {
    with_default_ports(|folder| {
        let terminal = Terminal::new(folder);
        terminal.spawn("quorate --timeout 100ms nodes").ends(3, &["--servers", "--dev 3"]);
        terminal.spawn("quorate-server quorate.yml").ends(2, &["--config FILE"]);
        let first = block("README.md", "--dev").replace("cargo run --release --", "quorate-server");
        let dev = terminal.start(first.lines().next().unwrap());
        dev.says(&["The cluster is ready"]);

        let readme = block("README.md", "alias quorate");
        let (script, watch) = readme.split_once('\n').unwrap().1.trim_end().rsplit_once('\n').unwrap();
        assert_mentions(&terminal.run(script), &["revision", "dev-3"]);
        terminal.start(watch).says(&["put config/limit 100"]);

        assert_mentions(&terminal.run(&block("docs/cli.md", "quorate txn")), &["1 deleted"]);
        let cron = block("docs/cli.md", "0 3 * * *").replace("0 3 * * *", "");
        assert_mentions(&terminal.run(&cron.replace("/usr/local/bin/report", "env")), &["QUORATE_FENCE="]);
        let service = block("docs/cli.md", "./serve").replace("./serve", "quorate nodes");
        assert_mentions(&terminal.run(&service), &["service=web"]);

        if cfg!(feature = "http") {
            assert!(terminal.run(&block("docs/http.md", "-d 100")).ends_with("}\n100"));
            terminal.start(&block("docs/http.md", "curl -N")).says(&["data: ", "config/limit"]);
            assert_mentions(&terminal.run(&block("docs/elasticsearch-api.md", "curl")), &["green", "STARTED"]);
            terminal.run("quorate index delete logs");
        }
        assert_mentions(&terminal.run(&block("docs/placement.md", "quorate drain")), &["logs", "STARTED"]);
    });
}

#[test]
fn the_readme_s_program_forms_a_cluster() {
    assert!(read("examples/embedded.rs").ends_with(&block("README.md", "fn main")));
    let program = Path::new(CLI).with_file_name("examples/embedded");
    if !program.exists() && std::env::var_os("CI").is_none() {
        return tell("skipped, as the examples are not built; a plain `cargo test` builds them");
    }
    with_default_ports(|folder| {
        let processes = [(); 3].map(|()| Process::spawn(command(&program).current_dir(folder)));
        processes.iter().for_each(|process| drop(process.says(&["Synced"])));
        Cli::default().settled(3);
    });
}

#[test]
#[cfg(feature = "http")]
fn the_certificates_let_curl_in() {
    with_default_ports(|folder| {
        let terminal = Terminal::new(folder);
        terminal.run(&block("docs/deployment.md", "certs init"));
        terminal.run(block("docs/deployment.md", "kubectl").lines().next().unwrap());
        let server = terminal.start("quorate-server -E security.certs=certs/db1");
        server.says(&["has joined the cluster"]);

        terminal.spawn("quorate --certs certs/orders backup b").ends(1, &["a backup needs", "`admin`"]);
        terminal.spawn("quorate certs client a --ca ca/ca.pem --out a").ends(2, &["`quorate certs init`"]);

        let home = tempfile::tempdir().unwrap();
        symlink(folder.join("certs/orders"), home.path().join("certs")).unwrap();
        assert_mentions(&Terminal::new(home.path()).run(&block("docs/http.md", "--cacert")), &[r#""ready":true"#]);
    });
}

#[test]
fn the_commands_for_recovery_work() {
    let ((mut old, cli), mut new, folder) = (single(), Server::single(), tempfile::tempdir().unwrap());
    let terminal = Terminal { folder: folder.path(), servers: old.address.to_string() };
    let on = |server: &Server, words| block("docs/recovery.md", words).replace("DIR", server.data().to_str().unwrap());
    cli.ok("put a 1");
    assert_mentions(&terminal.run(&on(&old, "backup --verify")), &["The backup is whole"]);

    old.kill();
    let answered = format!("yes | {{\n{}}}", on(&old, "recover force"));
    assert_mentions(&terminal.run(&answered), &["Done", "Detached"]);
    terminal.run(&on(&new, "quorate restore"));
    assert_eq!(new.spawn().joined().ok("get a"), "1");
}

#[test]
fn every_page_with_rust_code_is_a_doctest() {
    let root = read("src/lib.rs");
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/docs")).unwrap() {
        let page = format!("docs/{}", entry.unwrap().file_name().display());
        let has_code = page.ends_with(".md") && read(&page).contains("```rust");
        assert!(!has_code || root.contains(&page), "add {page} to `manual` in src/lib.rs");
    }
}
