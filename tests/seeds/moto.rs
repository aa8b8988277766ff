//! The `ec2` provider against moto, a mock of AWS that others wrote, which also checks signatures and permissions.

use std::{
    io::{BufRead, BufReader, ErrorKind, Write},
    net::SocketAddr,
    process::{Child, Command, Stdio},
    sync::mpsc,
    thread,
};

use crate::{ec2, rig::PATIENCE};

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn start() -> Option<(Server, SocketAddr)> {
    let mut command = Command::new("moto_server");
    command.args(["-H", "127.0.0.1", "-p", "0"]).env("AWS_EC2_METADATA_DISABLED", "true");
    let mut server = match command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn() {
        Err(error) if error.kind() == ErrorKind::NotFound && std::env::var_os("CI").is_none() => return None,
        started => Server(started.expect("moto_server should be on PATH")),
    };
    let (log, (sender, addresses)) = (BufReader::new(server.0.stderr.take().unwrap()), mpsc::channel());
    thread::spawn(move || {
        let address = |line: String| line.split_once("Running on http://")?.1.trim().parse().ok();
        log.lines().map_while(Result::ok).filter_map(address).try_for_each(|it: SocketAddr| sender.send(it))
    });
    Some((server, addresses.recv_timeout(3 * PATIENCE).expect("moto should say where it listens")))
}

fn element<'a>(xml: &'a str, name: &str) -> &'a str {
    let after = xml.split_once(&format!("<{name}>")).unwrap_or_else(|| panic!("no {name} in {xml}")).1;
    after.split_once('<').unwrap().0
}

/// Zones are left to the hand-written mock, because moto 5.2.1's filter for them matches nothing.
#[test]
fn moto_accepts_the_signature_and_applies_the_filters() {
    let Some((_server, address)) = start() else {
        // Not `eprintln!`, which the test harness would swallow.
        return writeln!(std::io::stderr(), "SKIPPED: moto_server is not on PATH; see docs/discovery.md").unwrap();
    };
    let agent = ureq::Agent::config_builder().proxy(None).timeout_global(Some(3 * PATIENCE)).build().new_agent();
    let call = |service: &str, action: &str, fields: &[(&str, &str)]| {
        let scope = format!("AWS4-HMAC-SHA256 Credential=any/20200101/eu-west-1/{service}/aws4_request, Signature=0");
        let version = if service == "ec2" { "2016-11-15" } else { "2010-05-08" };
        let form = [&[("Action", action), ("Version", version)], fields].concat();
        let request = agent.post(format!("http://{address}/")).header("authorization", scope);
        request.send_form(form).unwrap().body_mut().read_to_string().unwrap()
    };
    for group in ["seeds", "others"] {
        call("ec2", "CreateSecurityGroup", &[("GroupName", group), ("GroupDescription", group)]);
    }
    let launch = |role, group| {
        let fields = [
            ("ImageId", "ami-12c6146b"),
            ("MinCount", "1"),
            ("MaxCount", "1"),
            ("SecurityGroup.1", group),
            ("TagSpecification.1.ResourceType", "instance"),
            ("TagSpecification.1.Tag.1.Key", "Role"),
            ("TagSpecification.1.Tag.1.Value", role),
        ];
        call("ec2", "RunInstances", &fields)
    };
    let wanted = [launch("seed & co", "seeds"), launch("seed & co", "seeds")];
    launch("web", "seeds");
    launch("seed & co", "others");
    let stopped = launch("seed & co", "seeds");
    call("ec2", "StopInstances", &[("InstanceId.1", element(&stopped, "instanceId"))]);

    let user = ("UserName", "seeder");
    let policy =
        r#"{"Version":"2012-10-17","Statement":[{"Effect":"Allow","Action":"ec2:DescribeInstances","Resource":"*"}]}"#;
    call("iam", "CreateUser", &[user]);
    call("iam", "PutUserPolicy", &[user, ("PolicyName", "list"), ("PolicyDocument", policy)]);
    let keys = call("iam", "CreateAccessKey", &[user]);
    // From here on, moto checks who calls.
    agent.post(format!("http://{address}/moto-api/reset-auth")).content_type("text/plain").send("0").unwrap();

    let mut rig = ec2::keyless()
        .set("discovery.ec2.endpoint", &format!("http://{address}"))
        .set("discovery.ec2.access_key", element(&keys, "AccessKeyId"))
        .set("discovery.ec2.secret_key", element(&keys, "SecretAccessKey"))
        .set("discovery.ec2.tag.Role", "seed & co")
        .set("discovery.ec2.groups", "seeds");
    rig.mocks.push(address);
    let mut expected = wanted.map(|launched| format!("{}:4747", element(&launched, "privateIpAddress")));
    expected.sort();
    rig.round().assert(&[&expected[0], &expected[1]], &[]);
    rig.set("discovery.ec2.secret_key", "wrong").round().assert(&[], &["AuthFailure"]);
}
