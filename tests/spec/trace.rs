//! The format of the files in `spec/traces/`.

#[derive(Clone)]
pub struct Line {
    pub connection: String,
    pub from_dialler: bool,
    /// The hello, or one frame.
    pub bytes: Vec<u8>,
}
