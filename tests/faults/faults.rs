//! What is done to the servers and the network.

use crate::Random;
use crate::site::{CALLER_HOSTS, Site};
use rand::RngExt;
use rand::seq::SliceRandom;
use rustix::process::Signal;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill,
    KillAll,
    Terminate,
    Freeze,
    /// A server loses the others, but its callers still reach it.
    Isolate,
    /// A server and a host of callers lose all the rest.
    Split,
    /// A server hears no one, or no one hears it.
    OneWay,
    /// Two servers lose each other only.
    CutLink,
    /// A host of callers loses every server.
    CutCallers,
}

const OF_PROCESSES: [Fault; 4] = [Fault::Kill, Fault::KillAll, Fault::Terminate, Fault::Freeze];
const OF_THE_NETWORK: [Fault; 5] = [Fault::Isolate, Fault::Split, Fault::OneWay, Fault::CutLink, Fault::CutCallers];

pub struct Faults {
    pub counts: BTreeMap<Fault, usize>,
    kinds: Vec<Fault>,
    /// Dealt out before any comes again, so that a short run meets them all.
    deck: Vec<Fault>,
    /// Who does not hear whom.
    cuts: BTreeSet<(usize, usize)>,
    random: Random,
}

impl Faults {
    pub fn new(site: &Site, random: Random) -> Self {
        let kinds = OF_PROCESSES.into_iter().chain(site.network.iter().flat_map(|_| OF_THE_NETWORK)).collect();
        Self { counts: BTreeMap::new(), kinds, deck: Vec::new(), cuts: BTreeSet::new(), random }
    }

    /// A calm, then a fault or two on top of each other, and then all is mended.
    pub fn strike(&mut self, site: &mut Site) {
        self.pause(900);
        for _ in 0..if self.random.random_ratio(1, 3) { 2 } else { 1 } {
            if self.deck.is_empty() {
                self.deck.clone_from(&self.kinds);
                self.deck.shuffle(&mut self.random);
            }
            let fault = self.deck.pop().unwrap();
            *self.counts.entry(fault).or_default() += 1;
            self.inflict(fault, site);
            // Some end before anyone suspects them, and some outlast a lease.
            let longest = if self.random.random() { 500 } else { 2500 };
            self.pause(longest);
        }
        site.note(format_args!("healing"));
        site.heal();
        self.set_cuts(BTreeSet::new(), site);
    }

    fn pause(&mut self, longest_millis: u64) {
        std::thread::sleep(Duration::from_millis(self.random.random_range(longest_millis / 5..longest_millis)));
    }

    fn inflict(&mut self, fault: Fault, site: &mut Site) {
        let servers = site.addresses.len();
        let anyone = self.random.random_range(0..servers);
        let victim = if self.random.random_ratio(2, 3) { site.master() } else { anyone };
        let other = (victim + self.random.random_range(1..servers)) % servers;
        let callers = servers + self.random.random_range(0..CALLER_HOSTS);
        site.note(format_args!("{fault:?}, with victim s{victim}, other s{other} and callers' host {callers}"));
        let everyone = 0..servers + CALLER_HOSTS;
        let (side, rest) = match fault {
            Fault::Kill => return site.end(victim..victim + 1, Signal::KILL),
            Fault::KillAll => return site.end(0..servers, Signal::KILL),
            Fault::Terminate => return site.end(victim..victim + 1, Signal::TERM),
            Fault::Freeze => return site.freeze(victim),
            Fault::Isolate => (vec![victim], 0..servers),
            Fault::Split => (vec![victim, callers], everyone),
            Fault::OneWay => (vec![victim], everyone),
            Fault::CutLink => (vec![victim], other..other + 1),
            Fault::CutCallers => (vec![callers], 0..servers),
        };
        let (mut cuts, is_deaf) = (self.cuts.clone(), self.random.random::<bool>());
        for (inside, outside) in
            rest.filter(|host| !side.contains(host)).flat_map(|host| side.iter().map(move |&it| (it, host)))
        {
            cuts.extend((fault != Fault::OneWay || is_deaf).then_some((inside, outside)));
            cuts.extend((fault != Fault::OneWay || !is_deaf).then_some((outside, inside)));
        }
        self.set_cuts(cuts, site);
    }

    fn set_cuts(&mut self, cuts: BTreeSet<(usize, usize)>, site: &Site) {
        let changed: BTreeSet<_> = cuts.symmetric_difference(&self.cuts).map(|(host, _)| *host).collect();
        std::thread::scope(|scope| {
            for host in changed {
                let unheard: Vec<_> = cuts.iter().filter(|cut| cut.0 == host).map(|cut| cut.1).collect();
                scope.spawn(move || site.network.as_ref().unwrap().deafen(host, &unheard));
            }
        });
        self.cuts = cuts;
    }
}
