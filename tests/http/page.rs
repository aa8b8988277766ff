use crate::browser::Browser;
use crate::rig::{PATIENCE, eventually, servers, web};
use base64::prelude::{BASE64_STANDARD, Engine};
use quorate::routing::{Colour, IndexSettings};
use quorate::{Client, ClientOptions, Transaction};
use serde_json::json;
use std::time::{Duration, Instant};

const MARKUP: &str = "<img src=x onerror=alert(1)><script>alert(2)</script>";

/// With `UPDATE_DOCS` set, it takes the manual's picture.
fn photograph(browser: &mut Browser) {
    if std::env::var_os("UPDATE_DOCS").is_some() {
        let picture = browser.ask("Page.captureScreenshot", json!({}));
        let bytes = BASE64_STANDARD.decode(picture["data"].as_str().unwrap()).unwrap();
        std::fs::write(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/images/status-page.png"), bytes).unwrap();
    }
}

#[test]
fn the_page_follows_the_cluster_and_shows_text_as_text() {
    let Some(mut browser) = Browser::start() else { return };
    let mut local = servers(3);
    (0..3).for_each(|index| local.server(index).start_copies_without_data().unwrap());
    let (web, cluster) = (web(&local, 0), local.cluster(0).with_timeout(PATIENCE));
    browser.visit(&web.url("/_ui"));
    browser.sees("#summary", "1 failure");

    let options = ClientOptions::new().name("worker-1").attribute("zone", "west").timeout(PATIENCE);
    let worker = Client::join(local.addresses(), options).wait().unwrap();
    let _tasks = worker.cluster().tasks("export");
    cluster.create_task("nightly-export", "export", "").wait().unwrap();
    let _guard = worker.cluster().elect("scheduler", "10.0.0.5:8080").wait().unwrap();
    cluster.put("config/limit", "100").wait().unwrap();
    for (name, shards, replicas) in [("orders", 6, 1), ("users", 3, 1), ("sessions", 4, 1)] {
        cluster.create_index(name, IndexSettings::new().shards(shards).replicas(replicas)).wait().unwrap();
    }
    assert!(cluster.wait_for_health(Colour::Green).wait().unwrap());
    browser.sees("#summary", "26 of 26 copies active");
    browser.sees("#timeline", "was created");
    browser.sees("#timeline", "worker-1 joined");
    browser.sees("#tasks", "worker-1");
    browser.sees("#locks", "worker-1");
    browser.sees("#members", "MiB");
    cluster.drain("n2").wait().unwrap();
    browser.sees("#timeline", "moved from n2 to");
    cluster.undrain("n2").wait().unwrap();
    browser.sees("#timeline", "to n2");
    eventually("all copies rest", || {
        (browser.evaluate("document.querySelectorAll('#grid .started').length") == 26).then_some(())
    });
    photograph(&mut browser);

    let options = ClientOptions::new().name(MARKUP).attribute(MARKUP, MARKUP).timeout(PATIENCE);
    let odd = Client::join(local.addresses(), options).wait().unwrap();
    let _odd_guard = odd.cluster().elect(MARKUP, MARKUP).wait().unwrap();
    cluster.create_task(MARKUP, MARKUP, "").wait().unwrap();
    let keys =
        (0..30).fold(Transaction::new().put(MARKUP, MARKUP), |keys, number| keys.put(format!("k{number:02}"), ""));
    cluster.transact(keys).wait().unwrap();
    ["#members", "#locks", "#tasks", "#keys", "#timeline"]
        .into_iter()
        .for_each(|part| drop(browser.sees(part, MARKUP)));
    assert_eq!(browser.evaluate("document.querySelectorAll('main img, main script').length"), 0);

    browser.evaluate("document.querySelector('[data-pager=keys] button:last-of-type').click()");
    browser.sees("#keys", "k29");
    browser.evaluate("document.querySelector('[data-pager=keys] input').focus()");
    browser.ask("Input.insertText", json!({ "text": "config/" }));
    assert!(!browser.sees("#keys", "config/limit").contains("k00"));

    (1..3).for_each(|index| local.kill(index));
    let summary = browser.sees("#summary", "No master: ");
    assert!(summary.contains(&local.addresses()[1].to_string()) && summary.contains("red"), "{summary}");
    let foreign = "performance.getEntriesByType('resource').filter(it => !it.name.startsWith(location.origin)).length";
    assert_eq!((browser.evaluate(foreign), &browser.complaints[..]), (json!(0), &[][..]));
    local.kill(0);
    browser.sees("#offline", "does not answer");

    // The same browser, on a page of another origin.
    let (home, other) = (servers(1), servers(1));
    let [target, elsewhere] = [&home, &other].map(|local| crate::rig::web(local, 0));
    let write = format!(
        r#"fetch('{}', {{ method: 'POST', mode: 'no-cors', body: '{{"then":[{{"put":"a","value":""}}]}}' }}).catch(() => 0)"#,
        target.url("/_txn")
    );
    for (page, status) in [(elsewhere, 404), (target, 200)] {
        browser.visit(&page.url("/_ready"));
        browser.evaluate(&write);
        assert_eq!(target.call("GET /_kv/a").status, status);
    }
    assert!(target.call("GET /metrics").text().contains(r#"quorate_http_responses_total{status="403"} 1"#));
}

/// `PAGE_MEMBERS` sets the number of clients (a multiple of 100), and has Chromium load the page too.
#[test]
fn the_page_gets_little_however_large_the_cluster_is() {
    let members = std::env::var("PAGE_MEMBERS").map_or(100, |count| count.parse().unwrap());
    let local = servers(1);
    let (web, cluster) = (web(&local, 0), local.cluster(0).with_timeout(PATIENCE));
    for index in 0..4 {
        cluster.create_index(format!("i{index}"), IndexSettings::new().shards(1000).replicas(24)).wait().unwrap();
    }
    let first = local.client("first").unwrap();
    let options =
        ClientOptions::new().share_thread_with(first.cluster()).lease(Duration::from_secs(600)).timeout(PATIENCE);
    let join = |number| Client::join(local.addresses(), options.clone().name(format!("c{number:05}")));
    let mut clients = Vec::new();
    while clients.len() < members {
        let joins = Vec::from_iter((clients.len()..clients.len() + 100).map(join));
        clients.extend(joins.into_iter().map(|join| join.wait().unwrap()));
    }

    let start = Instant::now();
    let reply = web.call("GET /_ui/overview?members=C000&members_page=1");
    println!("the overview has {} bytes, and took {:?}", reply.body.len(), start.elapsed());
    let overview = reply.ok();
    assert_eq!(
        (&overview["summary"]["copies"], &overview["summary"]["clients"]),
        (&json!(100_000), &json!(members + 1))
    );
    assert_eq!(
        (&overview["members"]["total"], &overview["members"]["rows"][0]["name"]),
        (&json!(100), &json!("c00020"))
    );
    assert!(reply.body.len() < 40_000);
    if std::env::var_os("PAGE_MEMBERS").is_some()
        && let Some(mut browser) = Browser::start()
    {
        browser.visit(&web.url("/_ui"));
        browser.sees("#summary", "100,000 copies");
        let elements = browser.evaluate("document.querySelectorAll('*').length");
        println!("the page has {elements} elements");
        assert!(elements.as_u64().unwrap() < 3000);
    }
    clients.iter().map(Client::leave).collect::<Vec<_>>().into_iter().for_each(|left| left.wait().unwrap());
}
