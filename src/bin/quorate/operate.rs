use crate::context::Context;

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    pub fn run(self, _context: &Context) -> anyhow::Result<()> {
        match self {}
    }
}
