//! `/_cat`.

use crate::rig::{JSON, Rig, keys};
use serde_json::{Value, json};

#[test]
fn tables_are_padded_chosen_and_sorted() {
    let rig = Rig::start(1);
    let http = rig.http(0);
    assert_eq!((http.text("/_cat/shards"), http.json("/_cat/indices?format=json")), (String::new(), json!([])));
    http.create("logs", 1, 1);
    http.create("many", 10, 0);
    http.create("few", 9, 0);
    http.settle("yellow");
    let expected = [
        "index shard prirep state      docs store ip        node\n",
        "logs  0     p      STARTED       0    0b 127.0.0.1 n0\n",
        "logs  0     r      UNASSIGNED                      \n",
    ];
    assert_eq!(http.text("/_cat/shards/lo*?v"), expected.concat());
    assert_eq!(http.text("/_cat/indices?v&h=i,pri,nonsense,i&s=pri:desc"), "i    pri\nmany  10\nfew    9\nlogs   1\n");
    assert_eq!(http.text("/_cat/indices?h=index&s=health,index:desc"), "many\nfew\nlogs\n");
    assert_eq!(
        http.text("/_cat/indices?health=yellow&v&h=docs.*"),
        "docs.count docs.deleted\n         0            0\n"
    );
    let json = json!([{ "n": "n0", "sto": "0" }, { "n": null, "sto": null }]);
    assert_eq!(http.raw("GET /_cat/shards/logs?h=n,sto&bytes=kb", "Accept: application/json\r\n", "").ok(), json);
    assert_eq!(http.raw("GET /_cat/master?h=node", JSON, "").body, "n0\n");
    assert_eq!(http.text("/_cat/allocation?h=shards,node"), "20 n0\n 1 UNASSIGNED\n");
    let health = http.text("/_cat/health?ts=false&h=epoch,st,nt,dm,shards,u,asp");
    assert_eq!(health, "yellow 1 true 20 1 95.2%\n");
    http.ask("GET /_cat/shards/nope").fails(404, "index_not_found_exception");
    http.ask("GET /_cat/nodes?s=nonsense").fails(500, "unsupported_operation_exception");
    http.ask("GET /_cat/indices?health=blue").refuses("green");
}

#[test]
fn every_listed_table_has_help_for_all_its_columns() {
    let rig = Rig::start(1);
    let http = rig.http(0);
    http.create("logs", 1, 1);
    let list = http.text("/_cat");
    let paths = Vec::from_iter(list.lines().skip(1).filter(|path| !path.contains('{')));
    assert_eq!(paths.len(), 9);
    for path in paths {
        let (help, all) = (http.text(&format!("{path}?help")), http.text(&format!("{path}?v&h=*")));
        assert!(help.lines().all(|line| line.split(" | ").count() == 3), "{help}");
        let names = help.lines().map(|line| line.split(' ').next().unwrap());
        assert!(names.eq(all.lines().next().unwrap().split_whitespace()), "{path}");
    }
}

#[test]
fn node_figures_are_real() {
    let rig = Rig::start(2);
    let http = rig.http(0);
    let has_reports = |rows: &Value| rows[0]["disk.total"].is_string() && rows[1]["disk.total"].is_string();
    let node = &http.until("/_cat/nodes?format=json&h=*&s=name&bytes=b&full_id", has_reports)[0];
    let number = |column: &str| node[column].as_str().unwrap().parse::<u64>().unwrap();
    let disk = rustix::fs::statvfs(rig.0.data_dir(0)).unwrap();
    assert_eq!([number("disk.total"), number("disk.used") + number("disk.avail")], [disk.f_blocks * disk.f_frsize; 2]);
    for (part, whole) in
        [("heap.current", "heap.max"), ("ram.current", "ram.max"), ("file_desc.current", "file_desc.max")]
    {
        assert!((1..=number(whole)).contains(&number(part)), "{part}: {node}");
    }
    assert!(
        node["id"] == rig.id(0) && node["http_address"] == http.0.to_string() && node["node.role"] == "dm",
        "{node}"
    );

    let usual = http.json("/_cat/nodes?format=json");
    let columns = "ip heap.percent ram.percent cpu load_1m load_5m load_15m node.role node.roles cluster_manager name";
    assert_eq!(keys(&usual[0]).join(" "), columns);
    assert!(usual[0].as_object().unwrap().values().all(Value::is_string), "{usual}");
    let master = format!("n{}", rig.0.master().unwrap());
    assert!(http.text("/_cat/nodes?h=m,n&s=m").starts_with(&format!("* {master}\n- ")));
    assert_eq!(http.text("/_cat/allocation/_master?h=s,di,n"), format!("0 0b {master}\n"));
    assert_eq!(http.text("/_cat/allocation/nobody"), "");
}

#[test]
fn a_value_cannot_forge_a_row() {
    let rig = Rig::start(1);
    let (http, value) = (rig.http(0), "one\ntwo\u{1b}[2J");
    rig.0.cluster(0).set_attribute("note", value).wait().unwrap();
    assert_eq!(http.text("/_cat/nodeattrs?h=attr,value"), "note one\\ntwo\\u{1b}[2J\nzone z0\n");
    assert_eq!(http.json("/_cat/nodeattrs?format=json")[0]["value"], value);
}
