//! `quorate settings`.

use crate::context::Context;
use crate::output::table;
use quorate::SettingsChange;
use serde_json::Value;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    change: Option<Change>,
    /// Changes the value that overrides the persistent one, and lasts until all servers have been down at once
    #[arg(long, global = true)]
    transient: bool,
}

#[derive(clap::Subcommand)]
enum Change {
    /// Sets a cluster setting
    Set {
        key: String,
        #[arg(allow_negative_numbers = true)]
        value: String,
    },
    /// Takes a setting back to each server's own value; the key may end in *
    Reset { key: String },
}

impl Arguments {
    pub fn run(self, context: &Context) -> anyhow::Result<()> {
        let cluster = context.connect()?;
        if let Some(change) = &self.change {
            let (key, value) = match change {
                Change::Set { key, value } => (key, Some(value.as_str())),
                Change::Reset { key } => (key, None),
            };
            let make = if self.transient { SettingsChange::transient } else { SettingsChange::persistent };
            cluster.configure(make(SettingsChange::new(), key, value)).wait()?;
        }
        let state = cluster.fetch_state().wait()?;
        let (persistent, transient) = (state.persistent_settings(), state.transient_settings());
        let kinds = [("persistent", Vec::from_iter(persistent)), ("transient", Vec::from_iter(transient))];
        let json = kinds.iter().map(|(kind, settings)| (*kind, Value::from_iter(settings.clone()))).collect();
        let rows = kinds.iter().flat_map(|(kind, settings)| settings.iter().map(|&(key, value)| [key, value, *kind]));
        context.print(&json, || table(["KEY", "VALUE", "KIND"], rows.map(|row| row.map(String::from))))
    }
}
