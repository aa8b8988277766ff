use crate::context::Context;

#[derive(clap::Args)]
pub struct Arguments {
    file: std::path::PathBuf,
}

impl Arguments {
    pub fn run(self, _context: &Context) -> anyhow::Result<()> {
        anyhow::bail!("can't decode {:?}", self.file)
    }
}
