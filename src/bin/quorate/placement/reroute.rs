//! `quorate reroute`.

use clap::Subcommand;
use quorate::routing::{Reroute, RerouteAction, RerouteCommand};

#[derive(clap::Args)]
pub struct CopyOnServer {
    index: String,
    shard: u32,
    /// The server's name or id
    node: String,
}

#[derive(Subcommand)]
pub enum Command {
    /// Moves a started copy from NODE to another server
    Move {
        #[command(flatten)]
        copy: CopyOnServer,
        to: String,
    },
    /// Takes a copy off NODE, or ends its move there
    Cancel {
        #[command(flatten)]
        copy: CopyOnServer,
        /// Even if it is the primary
        #[arg(long)]
        allow_primary: bool,
    },
    /// Assigns an unassigned replica to NODE
    Replica(CopyOnServer),
    /// Makes NODE the primary of a shard whose in-sync copies are gone, with whatever it has on disk
    Primary {
        #[command(flatten)]
        copy: CopyOnServer,
        /// Starts it empty instead
        #[arg(long)]
        empty: bool,
        /// Confirms that acknowledged writes may be lost
        #[arg(long, required = true)]
        accept_data_loss: bool,
    },
    /// Tries failed copies again at once
    Retry,
}

impl Command {
    pub fn into_request(self) -> Reroute {
        let (CopyOnServer { index, shard, node }, action) = match self {
            Self::Retry => return Reroute { retry_failed: true, ..Reroute::default() },
            Self::Move { copy, to } => (copy, RerouteAction::Move(to.into())),
            Self::Cancel { copy, allow_primary } => (copy, RerouteAction::Cancel { allow_primary }),
            Self::Replica(copy) => (copy, RerouteAction::AllocateReplica),
            Self::Primary { copy, empty: true, accept_data_loss } => {
                (copy, RerouteAction::AllocateEmptyPrimary { accept_data_loss })
            }
            Self::Primary { copy, accept_data_loss, .. } => {
                (copy, RerouteAction::AllocateStalePrimary { accept_data_loss })
            }
        };
        Reroute {
            commands: vec![RerouteCommand { index: index.into(), shard, node: node.into(), action }],
            ..Reroute::default()
        }
    }
}
