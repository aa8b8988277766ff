//! `quorate certs`.

use crate::common::{BAD_USAGE, Exit};
use crate::context::Context;
use quorate::certs::{self, Role};
use serde_json::json;
use std::path::PathBuf;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Makes a private CA. Keep its folder off the servers
    Init { ca_dir: PathBuf },
    /// Makes a server's folder, for security.certs
    Node {
        #[command(flatten)]
        issue: Issue,
        /// A name or address that the certificate covers, besides loopback
        #[arg(long)]
        host: Vec<String>,
    },
    /// Makes a client's folder, for --certs
    Client {
        #[command(flatten)]
        issue: Issue,
        /// What its holder may do
        #[arg(long, default_value = "write", ignore_case = true)]
        role: ClientRole,
    },
}

#[derive(clap::Args)]
pub struct Issue {
    name: String,
    /// The folder that `quorate certs init` made
    #[arg(long, value_name = "CA_DIR")]
    ca: PathBuf,
    /// The folder to make, or to renew
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum ClientRole {
    /// Read, watch, and be a member
    Read,
    /// Also write keys, take locks, send events and run tasks
    Write,
    /// Also change settings, indices and voters, and take backups
    Admin,
}

impl Command {
    pub fn run(self, context: &Context) -> anyhow::Result<()> {
        let (made, folder) = match self {
            Self::Init { ca_dir } => (certs::init_ca(&ca_dir), ca_dir),
            Self::Node { issue: Issue { name, ca, out }, host } => (certs::issue_node(&name, &host, ca, &out), out),
            Self::Client { issue: Issue { name, ca, out }, role } => {
                let role = match role {
                    ClientRole::Read => Role::Read,
                    ClientRole::Write => Role::Write,
                    ClientRole::Admin => Role::Admin,
                };
                (certs::issue_client(&name, role, ca, &out), out)
            }
        };
        made.map_err(|error| Exit(BAD_USAGE, error.to_string()))?;
        context.print(&json!({ "folder": folder.to_string_lossy() }), || format!("wrote {folder:?}"))
    }
}
