//! The two binaries as real processes, used as a person would use them.

#![cfg(all(feature = "cli", feature = "tls", target_os = "linux"))]

mod commands;
mod defaults;
mod deployment;
mod diagnosis;
mod disks;
mod failover;
mod harness;
mod identity;
mod limits;
mod locks;
mod manual;
mod placement;
mod raw;
mod rig;
mod settings;
mod start_up;
mod strangers;
mod tls;
