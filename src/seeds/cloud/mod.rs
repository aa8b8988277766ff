//! The `ec2`, `gce` and `azure` providers, and what they share: paging, the cache and backing off.

mod aws;
mod azure;
mod ec2;
mod gce;
mod google;
mod http;
mod oauth;

use std::{
    collections::BTreeSet,
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

pub(super) use azure::azure;
pub(super) use ec2::ec2;
pub(super) use gce::gce;
pub(super) use http::Sources;

use super::{
    host::{Entry, Ports},
    rounds::Lister,
};

const MOST_PAGES: usize = 1000;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// Google's quotas refill once a minute.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(600);

/// Why a call failed. It holds no text from the service but an error code, since services repeat what they were sent.
#[derive(Debug)]
struct Failure {
    why: String,
    status: Option<u16>,
    retry_after: Option<Duration>,
}

impl Failure {
    /// Says what to do if the service refused the caller.
    fn if_denied(mut self, remedy: &str) -> Self {
        if matches!(self.status, Some(401 | 403)) {
            self.why = format!("{}; {remedy}", self.why);
        }
        self
    }
}

impl From<String> for Failure {
    fn from(why: String) -> Self {
        Self { why, status: None, retry_after: None }
    }
}

/// One page of a listing: its hosts, and what asks for the next.
type Page = (Vec<String>, Option<String>);

trait Cloud: Send + 'static {
    fn page(&mut self, token: Option<&str>) -> Result<Page, Failure>;
    fn forget_credentials(&mut self);
}

fn every_page(cloud: &mut impl Cloud) -> Result<BTreeSet<String>, Failure> {
    let (mut hosts, mut seen, mut token) = (BTreeSet::new(), BTreeSet::new(), None);
    while seen.len() < MOST_PAGES && seen.insert(token.clone()) {
        let (page, next) = cloud.page(token.as_deref())?;
        hosts.extend(page);
        token = next.filter(|next| !next.is_empty());
        if token.is_none() {
            return Ok(hosts);
        }
    }
    Err(format!("the list repeats itself, or has more than {MOST_PAGES} pages").into())
}

/// Between half of `pause` and all of it, so that servers that started together don't call together.
fn jittered(pause: Duration) -> Duration {
    pause.mul_f64(0.5 + f64::from(getrandom::u32().unwrap_or(u32::MAX)) / f64::from(u32::MAX) / 2.0)
}

struct Cache {
    life: Duration,
    /// From the last listing that succeeded.
    hosts: BTreeSet<String>,
    /// Why the last one did not.
    problem: Option<String>,
    next_call: Option<Instant>,
    pause: Duration,
}

impl Cache {
    fn new(life: Duration) -> Self {
        Self { life, hosts: BTreeSet::new(), problem: None, next_call: None, pause: FIRST_PAUSE }
    }

    /// Returns how long to leave the service alone.
    fn record(&mut self, listing: Result<BTreeSet<String>, Failure>) -> Duration {
        match listing {
            Ok(hosts) => {
                *self = Self { hosts, ..Self::new(self.life) };
                self.life
            }
            Err(failure) => {
                let wait = jittered(self.pause).max(failure.retry_after.unwrap_or_default().min(LONGEST_RETRY_AFTER));
                self.pause = (self.pause * 2).min(LONGEST_PAUSE);
                self.problem = Some(failure.why);
                wait
            }
        }
    }
}

fn cached(name: String, cloud: impl Cloud, life: Duration, ports: &Ports) -> Lister {
    let (source, ports, state) = (name.clone(), ports.clone(), Mutex::new((cloud, Cache::new(life))));
    let list = move || {
        let (cloud, cache) = &mut *state.lock().unwrap_or_else(PoisonError::into_inner);
        if cache.next_call.is_none_or(|due| due <= Instant::now()) {
            let listing = every_page(cloud);
            if listing.as_ref().is_err_and(|failure| matches!(failure.status, Some(400 | 401 | 403))) {
                cloud.forget_credentials();
            }
            let wait = cache.record(listing);
            cache.next_call = Some(Instant::now() + wait);
        }
        let problem = cache.problem.clone().map(|why| Entry { source: source.clone(), host: Err(why) });
        Ok(cache.hosts.iter().map(|host| Entry::parse(&source, host, &ports)).chain(problem).collect())
    };
    Lister { name, list: Box::new(list) }
}

/// An address as a seed entry.
fn bracketed(address: &str) -> String {
    if address.parse::<std::net::Ipv6Addr>().is_ok() { format!("[{address}]") } else { address.to_owned() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_doubles_to_a_minute_obeys_the_service_and_ends_with_a_success() {
        let mut cache = Cache::new(Duration::from_secs(7));
        let mut fail = |retry_after| cache.record(Err(Failure { retry_after, ..String::new().into() })).as_secs_f64();
        for most in [1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 60.0, 60.0] {
            assert!((most / 2.0..=most).contains(&fail(None)), "{most}");
        }
        assert_eq!(fail(Some(Duration::from_secs(90))), 90.0);
        assert_eq!(fail(Some(Duration::MAX)), 600.0);
        assert_eq!(cache.record(Ok(BTreeSet::new())), Duration::from_secs(7));
        assert_eq!((cache.pause, cache.problem), (FIRST_PAUSE, None));
    }
}
