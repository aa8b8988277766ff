//! Keeps web pages on other origins from using the operator's browser.
//!
//! A browser names the page in `Origin`, or marks the request with `Sec-Fetch-Site`. A page can escape both by pointing
//! its own DNS name at this server, but that name then shows in `Host`.

use super::problem::Problem;
use axum::http::{Request, header};
use std::net::IpAddr;

/// What this server may be called, besides the loopback names.
pub struct Names {
    names: Vec<String>,
    any_address: bool,
    any_name: bool,
}

impl Names {
    pub fn new(configured: &[String], node_name: &str, bound: IpAddr, has_tls: bool) -> Self {
        let mut names: Vec<String> = configured.iter().map(|name| split(name).0.into()).collect();
        if !bound.is_loopback() {
            names.extend(sysinfo::System::host_name().into_iter().chain([node_name.into()]));
        }
        // With TLS the browser itself holds the name against the certificate.
        Self { any_name: has_tls || names.iter().any(|name| name == "*"), any_address: !bound.is_loopback(), names }
    }

    pub fn check<B>(&self, request: &Request<B>) -> Result<(), Problem> {
        let text = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or("?"));
        let host = text(header::HOST.as_str());
        if let Some((name, _)) = host.map(split).filter(|(name, _)| !self.has(name)) {
            return Err(Problem::forbidden(format!(
                "this server does not answer to the name {name:?}; use its address, or add the name to \
                 `http.allowed_hosts`"
            )));
        }
        let is_foreign = match (text(header::ORIGIN.as_str()), text("sec-fetch-site")) {
            (Some(origin), _) => !origin.split_once("://").zip(host).is_some_and(|((_, it), host)| is_same(it, host)),
            // Following a link shows the other page nothing.
            (None, Some("cross-site" | "same-site")) => {
                !request.method().is_safe() || text("sec-fetch-dest") != Some("document")
            }
            (None, _) => false,
        };
        if is_foreign { Err(Problem::forbidden("a web page on another origin may not use this API")) } else { Ok(()) }
    }

    fn has(&self, name: &str) -> bool {
        self.any_name
            || is_loopback(name)
            || (self.any_address && name.parse::<IpAddr>().is_ok())
            || self.names.iter().any(|known| known.eq_ignore_ascii_case(name))
    }
}

/// The name, and the port if there is one.
fn split(authority: &str) -> (&str, Option<u16>) {
    let with_port = authority.rsplit_once(':').and_then(|(name, port)| Some((name, Some(port.parse().ok()?))));
    let (name, port) = with_port.unwrap_or((authority, None));
    (name.trim_matches(['[', ']']).trim_end_matches('.'), port)
}

fn is_loopback(name: &str) -> bool {
    name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

/// Another port is another program's page, even on loopback.
fn is_same(origin: &str, host: &str) -> bool {
    let ((origin, origin_port), (host, port)) = (split(origin), split(host));
    origin_port == port && (origin.eq_ignore_ascii_case(host) || (is_loopback(origin) && is_loopback(host)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn off_loopback_any_address_passes_but_only_known_names() {
        let names = Names::new(&["Proxy.example:8080".into()], "a", [0, 0, 0, 0].into(), false);
        let passes = |host| names.check(&Request::get("/").header("host", host).body(()).unwrap()).is_ok();
        assert!(["192.0.2.1:4847", "[2001:db8::1]", "a:4847", "proxy.example", "localhost"].into_iter().all(passes));
        assert!(!["other.example", "a.example:4847", "192.0.2.1.example"].into_iter().any(passes));
    }
}
